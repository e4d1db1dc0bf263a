# TensorFlow 2.15, the last with Estimator and with Horovod, and their examples. Build from the repository's root:
#   docker build --file examples/tensorflow-2.15/Dockerfile --tag REGISTRY/keepstep/horovod:dev .

# Any Debian image with Python 3.11 and its venv module.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

COPY examples/tensorflow-2.15/requirements.txt /opt/example/requirements.txt
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --requirement /opt/example/requirements.txt

# Horovod has no wheels, since it is compiled against the TensorFlow that it finds. Gloo spares it MPI and SSH.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends cmake g++ make \
    && HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_PYTORCH=1 \
        HOROVOD_WITHOUT_MXNET=1 MAKEFLAGS=-j2 \
        nice /opt/venv/bin/pip install --no-cache-dir --no-build-isolation --no-deps horovod==0.28.1 \
    && apt-get purge --yes --auto-remove cmake g++ make \
    && rm -rf /var/lib/apt/lists/*

COPY examples/tensorflow-2.15/*.py /opt/example/
USER 65532:65532
