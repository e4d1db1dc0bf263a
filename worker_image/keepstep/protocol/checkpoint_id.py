"""How checkpoints are named and ordered."""

from __future__ import annotations

import re
from typing import NamedTuple


class CheckpointId(NamedTuple):
    """Orders by writer first, so that a leftover process can never produce the latest checkpoint."""

    writer: int
    step: int

    def __str__(self) -> str:
        return f"{self.writer:06d}-{self.step:012d}"

    @classmethod
    def parse(cls, text: str) -> CheckpointId | None:
        match = re.fullmatch(r"([0-9]{6})-([0-9]{12})", text)
        return cls(int(match[1]), int(match[2])) if match else None

    @property
    def folder(self) -> str:
        """Where it lies within its run."""
        return f"checkpoints/{self}"
