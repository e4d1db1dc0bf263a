"""Exact, resumable distributed training."""
