import pytest

from tests.isolation import isolated  # noqa: F401


# TensorFlow's own tests take the same ways in `make test`.
@pytest.fixture(scope="module", params=["torch", "jax", pytest.param("tensorflow", marks=pytest.mark.slow)])
def framework(request):
    return request.param
