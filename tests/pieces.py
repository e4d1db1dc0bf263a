"""Lets small states be saved in pieces, as large ones are."""

from collections import Counter

from keepstep._core.checkpoint import checkpointer, pieces


def written_keys(monkeypatch, codec_class):
    """Counts how often each tensor of 1,000 bytes or more is written from now on."""
    sizes = {"SMALL": 1000, "LEAST": 1000, "COMPARED": 1024, "LARGE": 8000, "MOST": 40_000}
    for name, size in sizes.items():
        monkeypatch.setattr(pieces, f"{name}_BYTES", size)
    monkeypatch.setattr(checkpointer, "BACKGROUND_BYTES", 0)
    counts, write_piece = Counter(), codec_class.write_piece

    def counting(codec, prefix, tensors):
        counts.update(list(tensors))
        return write_piece(codec, prefix, tensors)

    monkeypatch.setattr(codec_class, "write_piece", counting)
    return counts
