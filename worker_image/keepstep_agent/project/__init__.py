"""What a project needs besides checkpoints: its code, its inputs, its caches and its outputs."""
