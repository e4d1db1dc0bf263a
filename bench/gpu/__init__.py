"""ResNet-50 and GPT-2 on one GPU, in PyTorch and in JAX."""
