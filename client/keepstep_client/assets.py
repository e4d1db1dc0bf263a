"""Finds the chart, the Dockerfiles and the examples, in a checkout and in an installed wheel alike."""

import importlib.util
import shutil
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# pyproject.toml copies the assets here in a wheel, each under its path in the repository.
_BUNDLED = _PACKAGE / "bundled"
_OWN_PACKAGE = "client/keepstep_client"
# These are in the wheel anyway, as packages, so it does not carry them twice.
_INSTALLED_PACKAGES = ("operator/keepstep_operator", "worker_image/keepstep", "worker_image/keepstep_agent")


def path(name: str) -> Path:
    """Where a file or folder is, given its path in the repository."""
    if not _BUNDLED.is_dir():
        return _PACKAGE.parent.parent / name
    if Path(name).is_relative_to(_OWN_PACKAGE):
        return _PACKAGE / Path(name).relative_to(_OWN_PACKAGE)
    if name in _INSTALLED_PACKAGES:
        spec = importlib.util.find_spec(Path(name).name)  # finds it without importing it
        if spec is not None and spec.origin is not None:
            return Path(spec.origin).parent
    return _BUNDLED / name


def matching(pattern: str) -> list[str]:
    """The assets that a name stands for, whose last part may have a `*`."""
    folder, _, last = pattern.rpartition("/")
    return [f"{folder}/{each.name}" for each in sorted(path(folder).glob(last))] if "*" in last else [pattern]


def copy(names: Iterable[str], destination: Path) -> None:
    """Lays the assets out as in the repository.

    Modes are not copied, and bytecode is left out, so that an image's layers depend on content alone.
    """
    for name in names:
        source = path(name)
        for entry in [source, *sorted(source.rglob("*"))]:
            relative = entry.relative_to(source)
            target = destination / name / relative
            if "__pycache__" in relative.parts:
                continue
            if entry.is_dir():
                target.mkdir(parents=True, exist_ok=True)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(entry, target)
