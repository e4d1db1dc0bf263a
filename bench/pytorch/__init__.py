"""PyTorch with Keepstep, beside DistributedDataParallel, elastic torchrun and torchft."""
