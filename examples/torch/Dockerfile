# PyTorch, Transformers and the examples. Build from the repository's root:
#   docker build --file examples/torch/Dockerfile --tag REGISTRY/keepstep/torch:dev .

# Any Debian image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# PyPI's build of torch brings gigabytes of NVIDIA's libraries. pip prefers a CPU build if it finds one here.
ARG PIP_FIND_LINKS=""
COPY examples/torch/requirements.txt /opt/example/requirements.txt
RUN useradd --uid 65532 --no-create-home keepstep \
    && mkdir --mode 1777 /home/keepstep \
    && apt-get update \
    && apt-get install --yes --no-install-recommends dataset-fashion-mnist \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --requirement /opt/example/requirements.txt

# torch asks for its user's name, which a pod that chooses another uid has only from this variable.
# GKE mounts the driver there, and leaves it to the image to look.
ENV HOME=/home/keepstep \
    USER=keepstep \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

COPY examples/torch/*.py /opt/example/
USER 65532:65532
