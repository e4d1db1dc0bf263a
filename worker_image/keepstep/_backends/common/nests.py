"""Batches as scripts make them: arrays in tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__array__")


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """A list of numbers or of text is one leaf, with a row for each item."""
    if isinstance(nest, Mapping):
        items = {key: mapped(function, each) for key, each in nest.items()}
        if not isinstance(nest, MutableMapping):
            return items
        (nest := copy.copy(nest)).update(items)
        return nest
    is_tuple = isinstance(nest, tuple) and not hasattr(nest, "to")  # a PackedSequence moves itself
    if is_tuple or (isinstance(nest, list) and not _has_rows(nest)):
        parts = [mapped(function, each) for each in nest]
        return type(nest)(*parts) if hasattr(nest, "_fields") else type(nest)(parts)
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        nest = copy.copy(nest)
        for field in dataclasses.fields(nest):
            object.__setattr__(nest, field.name, mapped(function, getattr(nest, field.name)))
        return nest
    return function(nest)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, nest)
    return found


def _has_rows(items: Any) -> bool:
    while isinstance(items, list) and items:
        items = items[0]
    return isinstance(items, (str, bytes, int, float))
