# JAX, Flax and the examples. Build from the repository's root:
#   docker build --file examples/jax-flax/Dockerfile --tag REGISTRY/keepstep/jax:dev .

# Any Debian image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

COPY examples/jax-flax/requirements.txt /opt/example/requirements.txt
RUN apt-get update \
    && apt-get install --yes --no-install-recommends dataset-fashion-mnist \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --requirement /opt/example/requirements.txt

COPY examples/jax-flax/*.py /opt/example/
USER 65532:65532
