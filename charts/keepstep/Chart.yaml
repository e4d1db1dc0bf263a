apiVersion: v2
name: keepstep
description: Distributed TensorFlow, PyTorch and JAX on Kubernetes that survives preemption with bit-identical results
type: application
version: 0.3.0
appVersion: 0.3.0
# The agent is a native sidecar, which Kubernetes enables by default from 1.29.
kubeVersion: ">=1.29.0-0"
keywords: [tensorflow, pytorch, jax, training, operator, checkpoints]
