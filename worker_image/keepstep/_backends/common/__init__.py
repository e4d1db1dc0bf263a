"""What PyTorch and JAX share. It imports neither."""
