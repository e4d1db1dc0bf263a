"""Sources whose batches are NumPy arrays, and ragged or sparse tensors, in any structure."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keepstep._backends.tensorflow.data import rows
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.source import Batch, Source
from keepstep._core.reporting.notes import Notes

# The batches whose shapes tell which dimensions are fixed.
SAMPLES = 4


class Use(NamedTuple):
    """How a source is going to be read."""

    # Without epochs, as in `steps`, a lap stands in for one.
    has_epochs: bool = False
    # The batches in an epoch or an evaluation, if the script has named a number.
    steps: int | None = None
    # Each evaluation begins a lap.
    evaluating: bool = False
    seed: int = 0
    notes: Notes | None = None

    @property
    def epoch_steps(self) -> int | None:
        """The batches in an epoch, if that is not a lap."""
        return self.steps if self.has_epochs and not self.evaluating else None


class TensorSource(Source):
    @abstractmethod
    def sample(self) -> Any:
        """Some examples, to build a model with."""

    def sample_batch(self, collective: Collective) -> Batch:
        """One of the usual size, which moves nothing on."""
        return share_of(self.sample(), collective, "each batch")

    def spec(self) -> Any:
        return tf.nest.map_structure(rows.spec_of, self.sample())

    def digest(self, data: Any) -> str:
        digest = hashlib.sha256()
        for array in rows.components(data):
            digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
        return digest.hexdigest()[:16]


def common_spec(batches: Sequence[Any]) -> Any:
    """As in Keras, a dimension is taken to be fixed if the first few batches agree on it."""

    def common(*parts: Any) -> Any:
        sizes = zip(*(part.shape for part in parts), strict=True)
        return rows.spec_of(parts[0], [each[0] if len(set(each)) == 1 else None for each in sizes])

    return tf.nest.map_structure(common, *batches)


def share_of(data: Any, collective: Collective, argument: str) -> Batch:
    def take(run: slice) -> Any:
        return tf.nest.map_structure(lambda part: rows.between(part, run.start, run.stop), data)

    return Batch.cut(length_of(data, argument), collective, take)


def length_of(arrays: Any, argument: str) -> int:
    lengths = set(map(rows.count, tf.nest.flatten(arrays)))
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"The arrays in {argument} need one length above 0, not {sorted(lengths)}.")
    return lengths.pop()


class Recent:
    """The last batches of data that cannot go back. A process that outlives its attempt reads them again."""

    def __init__(self, collective: Collective) -> None:
        # The one before the position, the one in flight, the next, and the end of a lap among them.
        self._most = 4 if collective.shards else 0
        self._batches: dict[Any, Any] = {}

    def get(self, place: Any, draw: Callable[[], Any]) -> Any:
        if place in self._batches:
            return self._batches[place]
        batch = self._batches[place] = draw()
        if len(self._batches) > self._most:
            del self._batches[next(iter(self._batches))]
        return batch
