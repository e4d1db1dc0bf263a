"""Reads the opcodes of a pickle. Nothing is imported, built or called, so no file can run code here."""

import pickletools
from collections.abc import Iterator
from typing import IO, Final

# The pickle refers to something outside itself, by the values just before.
REFERENCE: Final = object()

_STORES = {"PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"}
_FETCHES = {"GET", "BINGET", "LONG_BINGET"}
_LONGEST_TEXT = 255


def values(source: IO[bytes]) -> Iterator[object]:
    """Its short texts and whole numbers in their order, and each `REFERENCE`.

    Raises `ValueError` if it is cut short, or no pickle.
    """
    memo: dict[object, object] = {}
    stores, last = 0, None
    for opcode, argument, _ in pickletools.genops(source):
        if opcode.name in _STORES:
            if last is not None:
                memo[stores if argument is None else argument] = last
            stores += 1
        elif opcode.name == "BINPERSID":
            last = None
            yield REFERENCE
        elif opcode.name not in ("FRAME", "PROTO"):
            last = memo.get(argument) if opcode.name in _FETCHES else _plain(opcode, argument)
            if last is not None:
                yield last


def _plain(opcode: pickletools.OpcodeInfo, argument: object) -> str | int | None:
    if isinstance(argument, str) and opcode.name != "GLOBAL" and len(argument) <= _LONGEST_TEXT:
        return argument
    return argument if isinstance(argument, int) else None
