import pytest

from tests.repeats import repeats

# For what the core does. A process of JAX compiles for seconds.
quick_in_torch = pytest.mark.parametrize("framework", ["torch", *repeats("jax", "tensorflow")], indirect=True)
