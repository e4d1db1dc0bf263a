"""What every framework's loop does around a step whose gradient the library computes.

Only `loss_of` sees examples. Its draws derive from the step and the shard, and all else in the body from the
step alone, so the body runs alike on every worker.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keepstep._core.backend import LoopBoundary
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.source import Batch, Part
from keepstep._core.errors import UnsupportedError


class ShardedBatch:
    """It is opaque, since anything made of this worker's examples would depend on the number of workers."""

    def __init__(self, call: str) -> None:
        self._call = call

    def __getitem__(self, _: Any) -> Any:
        raise TypeError(
            f"With shards, pass the batch to run.{self._call}, whose loss_of is given the examples."
        )


class Shard(NamedTuple):
    number: int
    data: Any
    # Its part of the batch's examples. With 0 its data is a stand-in.
    weight: float

    @property
    def covered(self) -> range:
        return range(self.number, self.number + 1)


class ShardSteps(LoopBoundary):
    # The method of `Run` that computes gradients.
    call = "value_and_grad"
    # Told to a script whose `loss_of` changes its state.
    advice = "Move that out of it."

    def __init__(self, collective: Collective) -> None:
        self._collective = collective
        self._steps = self._calls = 0
        self._batch: Batch | None = None
        self._given: Any = None

    @abstractmethod
    def _reseed(self, *position: int) -> None:
        """Every stream, from the open step and this position within it."""

    @abstractmethod
    def _must_stay(self) -> dict[str, Any]:
        """By its name for the user, a checksum of each part of the state that `loss_of` must leave alone."""

    def open(self, seeds: Any, batch: Batch | None) -> Any:
        self._steps, self._calls = self._steps + 1, 0
        self._reseed(0)
        self._batch, self._given = batch, ShardedBatch(self.call) if batch else None
        return self._given

    def replace(self, batch: Batch) -> None:
        self._batch = batch

    def close(self, vote: int) -> Sequence[float]:
        return self._collective.gather(vote)

    @property
    def _is_check_due(self) -> bool:
        """Ever more rarely, since a check may read every weight."""
        return self._steps & (self._steps - 1) == 0

    def _shards_of(self, batch: Any) -> Iterator[Shard]:
        """This worker's, each with the streams seeded for it."""
        collective = self._collective
        if batch is not None and batch is not self._given:
            other = "an earlier step's" if isinstance(batch, ShardedBatch) else f"a {type(batch).__name__}"
            raise TypeError(f"batch must be what run.steps has yielded for this step, not {other}.")
        no_data = [Part(None, 1)] * len(collective.held), collective.parts
        parts, whole = self._batch if batch is not None and self._batch else no_data
        before = self._must_stay() if self._is_check_due else None
        for number, part in zip(collective.held, parts, strict=True):
            self._reseed(self._calls, number)
            yield Shard(number, part.data, part.rows / whole)
        for name, now in () if before is None else self._must_stay().items():
            assert before is not None
            if now != before.get(name):
                raise UnsupportedError(
                    f"loss_of {'changes' if name in before else 'creates'} {name}, which would differ from "
                    f"worker to worker. {self.advice}"
                )

    def _end_call(self) -> None:
        """Once the sum is known. A call that loses a peer is made again, and must then draw the same."""
        self._calls += 1
        self._reseed(self._calls)


def loss_in(result: Any, *, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError("With has_aux=True, loss_of must return a pair: the loss, and the other values.")
    return result[0] if has_aux else result


def no_single_number(loss: Any, *, is_tensor: bool) -> TypeError:
    found = f"the shape {tuple(loss.shape)}" if is_tensor else f"a {type(loss).__name__}"
    hint = " To return more beside it, pass has_aux=True." * isinstance(loss, tuple)
    return TypeError(f"loss_of must return the mean loss as a single number in a tensor, not {found}.{hint}")
