"""Puts Keras' part together on a session, and hands each piece the few others that it needs."""

from keepstep._backends.tensorflow.backend import TensorFlowBackend
from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._core.session import Session
from keepstep._keras.callbacks.context import CallbackContext
from keepstep._keras.evaluate import Evaluator
from keepstep._keras.export import Exporter
from keepstep._keras.fit import Trainer
from keepstep._keras.step.differences import Differences


class KerasApi:
    def __init__(self, session: Session[Boundary]) -> None:
        backend, stages, warm_start = session.backend, session.stages, session.warm_start
        progress, notes, exactness = session.progress, session.notes, session.exactness
        assert isinstance(backend, TensorFlowBackend)
        self.collective = collective = backend.collective
        differences = Differences(collective, notes, exactness, progress)
        callbacks = CallbackContext(collective, stages, session.directory, notes, exactness, session.run_name)
        self.evaluator = Evaluator(
            backend,
            stages,
            session.between_stages,
            warm_start,
            callbacks,
            differences,
            session.shutdown,
            progress,
            notes,
        )
        self.exporter = Exporter(backend, stages, warm_start, session.directory, session.exports, notes)
        self.trainer = Trainer(
            backend,
            stages,
            session.scorer,
            warm_start,
            self.evaluator,
            self.exporter,
            callbacks,
            differences,
            session.history,
            progress,
            notes,
        )
