"""Models from the Hugging Face Hub."""

from pathlib import Path


def distilgpt2():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download("distilbert/distilgpt2", allow_patterns=wanted, ignore_patterns="*/*"))
