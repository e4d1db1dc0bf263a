"""Which attributes the code of a layer's `forward` reads and assigns, as its bytecode shows."""

import dis
import inspect
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from keepstep._core.state.code_digests import is_users

_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ASSIGN_BY_TEXT = ("setattr", "__setattr__", "register_buffer", "vars", "__dict__")


class Accesses(NamedTuple):
    read: frozenset[str]
    assigned: frozenset[str]
    # Read before an assignment, so one call can hand them to the next.
    carried: frozenset[str]


@lru_cache(maxsize=1024)
def accesses_of(kind: type) -> Accesses:
    """Of the methods that the user wrote. It goes by names alone, and does not tell `self.x` from `y.x`."""
    read, carried = set[str](), set[str]()
    assigned = {name for base in kind.__mro__ for name, x in vars(base).items() if type(x) is cached_property}
    instructions = list(_instructions(kind, "forward", set()))
    assigns_by_text = any(each.argval in _ASSIGN_BY_TEXT for each in instructions)
    for each, after in pairwise(instructions):
        is_text = each.opname == "LOAD_CONST" and isinstance(each.argval, str)
        if is_text or (each.opname in _LOADS and not (after.opname in _LOADS and after.argval == "append")):
            read.add(each.argval)
        if (is_text and assigns_by_text) or each.opname == "STORE_ATTR":
            if each.argval in read:
                carried.add(each.argval)
            assigned.add(each.argval)
    return Accesses(frozenset(read), frozenset(assigned), frozenset(carried))


def _instructions(kind: type, method: str, seen: set[str]) -> Iterator[dis.Instruction]:
    """With those of the methods and properties that it names, and of those that it overrides."""
    seen.add(method)
    for base in filter(is_users, kind.__mro__):
        found = vars(base).get(method)
        function = found.fget if isinstance(found, property) else found
        if inspect.isfunction(function) and inspect.isfunction(function := inspect.unwrap(function)):
            for each in _within(function.__code__):
                yield each
                if each.opname in _LOADS and each.argval not in seen:
                    yield from _instructions(kind, each.argval, seen)


def _within(code: CodeType) -> Iterator[dis.Instruction]:
    for each in dis.get_instructions(code):
        yield from _within(each.argval) if isinstance(each.argval, CodeType) else [each]
