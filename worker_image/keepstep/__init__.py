"""Distributed training in TensorFlow, PyTorch or JAX that resumes exactly where it was interrupted.

run = keepstep.init(seed=0)
with run.strategy.scope():
    model = build_and_compile()
run.fit(model, x, y, batch_size=256, epochs=10)
"""

from keepstep._run import Run, init, load

__all__ = ["Run", "init", "load"]
