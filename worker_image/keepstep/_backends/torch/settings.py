"""Settings that both the script and its training may change, such as a learning rate.

`load_state_dict` would quietly undo the user's edit of one. So a checkpoint also has the values with which
the stage began, and a restart merges the two kinds of change.
"""

import copy
import json
from collections.abc import Callable
from typing import Any

import torch

# A schedule goes on from the rate that it has reached, so an edit scales that.
_RATES = ("lr", "_last_lr")


class Editable:
    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        self._read, self._write, self.declared = read, write, copy.deepcopy(read())

    def state_dict(self) -> dict[str, Any]:
        return {"declared": self.declared, "now": self._read()}

    def is_edit_of(self, stored: dict[str, Any]) -> bool:
        return not _same(stored["declared"], self.declared)

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._write(merged(stored["declared"], stored["now"], copy.deepcopy(self.declared)))


def merged(before: Any, trained: Any, edited: Any, name: Any = None) -> Any:
    """`trained` and `edited` have both come from `before`."""
    sides = (before, trained, edited)
    if _same(before, edited):
        return trained
    if _same(before, trained):
        return edited
    if all(type(each) is dict for each in sides):
        shared = before.keys() & trained.keys() & edited.keys()
        return edited | trained | {key: merged(before[key], trained[key], edited[key], key) for key in shared}
    if all(type(each) is list for each in sides) and len(before) == len(edited) <= len(trained):
        return [*(merged(*each, name) for each in zip(*sides, strict=False)), *trained[len(before) :]]
    return trained * (edited / before) if name in _RATES and before else trained


def as_json(value: Any) -> Any:
    return json.loads(
        json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else type(x).__name__)
    )


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return bool(torch.equal(one.cpu(), other.cpu()))
    return bool(as_json(one) == as_json(other))
