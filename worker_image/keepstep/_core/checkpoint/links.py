"""Gives a file that is written once to several checkpoints."""

import os
import shutil
from pathlib import Path


def link(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)
