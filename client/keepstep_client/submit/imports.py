"""Finds the modules beside a script that it imports."""

import ast
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

# The files of a package's folder.
Walk = Callable[[Path], Iterable[Path]]


def with_imports(script: Path, walk: Walk) -> Iterator[Path]:
    seen, waiting = {script}, [script]
    while waiting:
        yield (file := waiting.pop())
        for module in _imported(file, script.parent):
            found = _files_of(module, script.parent, walk)
            waiting += [each for each in found if each not in seen]
            seen.update(found)


def _files_of(module: list[str], folder: Path, walk: Walk) -> list[Path]:
    """A folder without an `__init__.py` may as well hold data or old runs, so only what is named is taken."""
    for part in module:
        if (folder / part / "__init__.py").is_file():
            return list(walk(folder / part))
        if (file := folder / f"{part}.py").is_file():
            return [file]
        folder /= part
    return []


def _imported(file: Path, root: Path) -> Iterator[list[str]]:
    """The parts of each full name."""
    try:
        nodes = (
            list(ast.walk(ast.parse(file.read_bytes()))) if file.suffix == ".py" and file.is_file() else []
        )
    except (SyntaxError, ValueError):  # perhaps of a newer Python, which the image may have
        return
    own = file.relative_to(root).parts
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level < len(own):
            package = [*own[: -node.level], *(node.module.split(".") if node.module else ())]
            yield from ([*package, each.name] for each in node.names)
