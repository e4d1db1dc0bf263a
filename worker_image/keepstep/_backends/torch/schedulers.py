"""A learning rate's schedule in the state."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from keepstep._backends.torch import private
from keepstep._backends.torch.settings import Editable, as_json
from keepstep._core.state.code_digests import digest_of
from keepstep._core.state.declaration import Part

# What a scheduler counts, as against what the script has set.
_PROGRESS = ("last_epoch", "best", "num_bad_epochs", "cooldown_counter", "base_lrs")


class Scheduler(Editable):
    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler.state_dict, scheduler.load_state_dict)
        self.scheduler = scheduler
        self._first_groups = [{**each, "params": None} for each in scheduler.optimizer.param_groups]

    def rewind(self) -> None:
        """To where the script has left it. An evaluator restores again and again."""
        self.scheduler.load_state_dict(copy.deepcopy(self.declared))
        for group, first in zip(self.scheduler.optimizer.param_groups, self._first_groups, strict=False):
            group.update(first, params=group["params"])

    def part(self) -> Part:
        return Part(type(self.scheduler).__name__, as_json(_settings(self.scheduler, self.declared)))


def within(scheduler: Any) -> Iterator[Any]:
    """It and those that it is made of."""
    yield scheduler
    for each in private.parts_of(scheduler):
        yield from within(each)


@contextmanager
def edits_replayed(stored: Mapping[Scheduler, Any]) -> Iterator[None]:
    """Around the restore. An edited schedule goes on from where it would be, had the run begun with it.

    Most derive each rate from the last one, and so would never leave a rate of 0 that the old one ended with.
    """
    replayed: list[tuple[Any, dict[str, Any]]] = []
    states: list[tuple[Any, Any]] = []
    for optimizer in {each.scheduler.optimizer for each, before in stored.items() if each.is_edit_of(before)}:
        own = {each.scheduler: x for each, x in stored.items() if each.scheduler.optimizer is optimizer}
        if not any(isinstance(each, ReduceLROnPlateau) for each in own):  # which follows the metrics
            for each in (each for each in stored if each.scheduler in own):
                each.rewind()
            before = list(map(dict, optimizer.param_groups))
            _step({each: _epoch(x["now"]) - _epoch(x["declared"]) for each, x in own.items()})
            for group, first in zip(optimizer.param_groups, before, strict=True):
                replayed.append(
                    (group, {x: group[x] for x in group if x == "lr" or group[x] is not first.get(x)})
                )
            states += [(each, each.state_dict()) for each in own]
    yield
    for group, settings in replayed:
        group.update(settings)
    for scheduler, state in states:
        scheduler.load_state_dict(state)


def _step(counts: Mapping[Any, int]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimizer has not stepped
        for number in range(max(counts.values())):
            for scheduler in (each for each, count in counts.items() if number < count):
                scheduler.step()


def _epoch(state: Mapping[str, Any]) -> int:
    return int(state["last_epoch"]) if "last_epoch" in state else _epoch(private.stored_parts(state)[0])


def _settings(scheduler: Any, state: Mapping[str, Any]) -> dict[str, Any]:
    settings = {name: x for name, x in state.items() if name[0] != "_" and name not in _PROGRESS}
    if functions := getattr(scheduler, "lr_lambdas", None):  # which its `state_dict` leaves out
        settings["lr_lambdas"] = list(map(_described, functions))
    if parts := private.parts_of(scheduler):
        pairs = zip(parts, private.stored_parts(state), strict=True)
        settings["schedulers"] = [{type(each).__name__: _settings(each, own)} for each, own in pairs]
    return settings


def _described(function: Any) -> Sequence[Any]:
    if isinstance(function, partial):
        return [*_described(function.func), *function.args, function.keywords]
    return [f"#{digest_of(function)}" if isinstance(function, FunctionType) else type(function).__name__]
