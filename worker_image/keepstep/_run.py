"""The library's public face. TensorFlow loads in `init`, since the launcher imports this package too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keepstep._training.session import Session


def init(*, seed: int = 0, deterministic: bool = False) -> Run:
    """Join the job's other workers. Call it once, before any TensorFlow operation.

    Args:
        seed: Decides the initial weights, the order of the data and every dropout mask.
        deterministic: Use only deterministic kernels, which exact results on GPUs need.
    """
    from keepstep._training.session import Session

    return Run(Session.begin(seed, deterministic))


class Run:
    """This process's part in a training run. `init` returns it.

    Each call of `fit` or `steps` is a stage. After a restart the script runs from its top: stages that had
    finished only restore their result, and the one that was interrupted goes on from its checkpoint.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def strategy(self) -> Any:
        """The `tf.distribute.Strategy` in whose scope models, optimizers and metrics must be created."""
        return self._session.team.strategy

    @property
    def rank(self) -> int:
        return self._session.team.rank

    @property
    def world_size(self) -> int:
        return self._session.team.size

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def parameters(self) -> Mapping[str, str]:
        """The job's `spec.parameters`."""
        return self._session.settings.parameters

    def fit(
        self,
        model: Any,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        *,
        validation_data: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
    ) -> Any:
        """Train a compiled Keras model on arrays, and return its `History`.

        The arguments mean what they do in Keras. Every worker passes all the data; `batch_size` is global.
        """
        from keepstep._training.fit import fit

        return fit(
            self._session,
            model,
            (x, y, sample_weight),
            validation_data,
            batch_size=32 if batch_size is None else batch_size,
            epochs=epochs,
            shuffle=shuffle,
            verbose=verbose != 0,
        )

    def steps(
        self, count: int, *, state: Mapping[str, Any], data: Any = None, batch_size: int | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Drive your own loop: yields `(step, batch)` for the steps of `range(count)` that remain.

        Args:
            count: The step to train up to.
            state: All that training changes, by name: Keras models, layers, optimizers, metrics and
                seed generators, and variables.
            data: Arrays of one length, alone or in a tuple, list or dict, which every worker passes whole.
                `batch` is this worker's share of a shuffled batch, as tensors in the same structure.
            batch_size: The global batch size.
        """
        from keepstep._training.steps import steps

        return steps(self._session, count, state, data, batch_size)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Record numbers for the current step. The leader's go into status and the stored history."""
        self._session.log(metrics)
