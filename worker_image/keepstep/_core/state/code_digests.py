"""Digests of the script's own functions. Comments, layout and the file's place do not change them."""

import contextlib
import dis
import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_FRAMEWORKS = {"abc", "builtins", "keepstep", "keras", "numpy", "tensorflow", "tf_keras", "torch", "typing"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def is_users(defined: Any) -> bool:
    """Whether a class or function comes from elsewhere than the frameworks."""
    return str(getattr(defined, "__module__", None) or "builtins").partition(".")[0] not in _FRAMEWORKS


def methods_of(kind: type) -> dict[str, str]:
    """The digest of each method that the user wrote for a class."""
    found = {
        name: inspect.unwrap(each)
        for base in reversed(list(filter(is_users, kind.__mro__)))
        for name, each in vars(base).items()
        if callable(each) or isinstance(each, classmethod)
    }
    return {
        name: digest_of(each)
        for name, each in found.items()
        if isinstance(each, FunctionType) and is_users(each)
    }


def digest_of(function: FunctionType) -> str:
    """From its bytecode, since the file may have been edited since it was imported."""
    return hashlib.sha256(repr(list(_parts(function, set()))).encode()).hexdigest()[:12]


def _parts(function: FunctionType, seen: set[FunctionType]) -> Iterator[Any]:
    """With the numbers that it has captured, its module's constants, and its module's functions."""
    seen.add(function)
    instructions = list(_instructions(function.__code__))
    yield instructions
    used = {name: function.__globals__.get(name) for kind, name in instructions if kind == "LOAD_GLOBAL"}
    # A global in lower case may be a counter.
    held = [each for name, each in used.items() if name.isupper() or isinstance(each, FunctionType)]
    held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            held.append(cell.cell_contents)
    for each in held:
        if isinstance(each, (int, float)):
            yield each
        elif isinstance(each, FunctionType) and each.__module__ == function.__module__ and each not in seen:
            yield from _parts(each, seen)


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _instructions(each.argval)
        elif isinstance(each.argval, frozenset):  # its order differs from process to process
            yield each.opname, sorted(map(repr, each.argval))
        elif each.opname not in ("NOP", "EXTENDED_ARG"):
            yield each.opname, None if each.opcode in _JUMPS else each.argval
