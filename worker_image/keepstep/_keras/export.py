"""The final model as a `.keras` file and a SavedModel, neither of which needs Keepstep."""

import contextlib
import io
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keepstep._backends.tensorflow.backend import TensorFlowBackend
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._backends.tensorflow.state.keys import label
from keepstep._backends.tensorflow.state.kinds import is_model
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.checkpoint.directory import Directory
from keepstep._core.errors import RefusedError
from keepstep._core.reporting.notes import Notes
from keepstep._core.resuming.warm_start import WarmStart
from keepstep._core.stages.exports import Exports
from keepstep._core.stages.sequence import Stages
from keepstep._keras.origins import start_warm
from keepstep.protocol.records import Topic

KERAS_FILE = "model.keras"
SAVED_MODEL = "saved_model"
_COMPOSITE = (tf.RaggedTensorSpec, tf.SparseTensorSpec)


@dataclass(frozen=True)
class Exporter:
    _backend: TensorFlowBackend
    _stages: Stages[Any]
    _warm_start: WarmStart
    _directory: Directory
    _exports: Exports
    _notes: Notes

    def export(self, model: Any, batch_spec: Any, *, required: bool) -> None:
        """Every worker writes both, since reading a metric takes them all."""
        if not is_model(model):
            raise TypeError(f"model must be a Keras model, not a {type(model).__name__}.")
        if self._stages.are_scored:
            return
        if message := self._stages.against_an_export():
            if required:
                raise RefusedError(message)
            self._notes.add(Topic.SCRIPT_CHANGED, f"export at step {self._stages.record.step}", message)
            return
        start_warm(model, self._warm_start, self._backend)
        self._require_finite(model)
        # Variables on parameter servers would otherwise be written to those servers' disks.
        device = "/job:chief" if self._backend.collective.coordinator else None
        writers: dict[str, Callable[[Path], None]] = {
            KERAS_FILE: lambda path: model.save(str(path)),
            SAVED_MODEL: lambda path: _write_saved_model(model, _signature(model, batch_spec), path, device),
        }
        folder = self._directory.private("export")
        for name, write in writers.items():
            try:
                write(folder / name)
            except Exception as error:
                # A model that Keras cannot serialize has still been trained, and its checkpoints hold it.
                if required or isinstance(error, (OSError, tf.errors.OpError)):
                    raise
                cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
                self._notes.add(Topic.MODEL, f"export of {name}", f"Cannot export {name}: {cause}")
                shutil.rmtree(folder / name, ignore_errors=True)
                (folder / name).unlink(missing_ok=True)
        if self._exports.begin() and (written := list(folder.iterdir())):
            with self._exports.new() as target:
                for each in written:
                    each.rename(target / each.name)
        shutil.rmtree(folder)

    def _require_finite(self, model: Any) -> None:
        """A callback, a `break` or the script may have changed the weights since the last save."""
        weights = {str(place): each for place, each in enumerate(model.trainable_weights)}
        floats = {key: each for key, each in weights.items() if tf.as_dtype(each.dtype).is_floating}
        tensors = {key: self._backend.collective.local(each).read_value() for key, each in floats.items()}
        labels = {key: label(f"trainable weight {key}", each) for key, each in floats.items()}
        Snapshot(tensors, labels).require_finite(self._backend.codec, self._stages.record.step)


def _signature(model: Any, batch_spec: Any) -> Any:
    """The inputs that the model declares, else those that it was trained on."""
    trained_on = None if batch_spec is None else keras.utils.unpack_x_y_sample_weight(batch_spec)[0]
    with contextlib.suppress(AttributeError, ValueError, TypeError):
        declared = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        # Keras' inputs do not say how many dimensions are ragged, and a batch does.
        if not any(isinstance(each, _COMPOSITE) for each in tf.nest.flatten(trained_on)):
            return tf.nest.map_structure(
                lambda each: tf.TensorSpec([None, *each.shape[1:]], each.dtype), declared
            )
    if trained_on is None:
        raise ValueError("The model declares no inputs: pass input_signature.")
    return trained_on


def _write_saved_model(model: Any, signature: Any, path: Path, device: str | None) -> None:
    archive = dialect_of(model).api.export.ExportArchive()
    archive.track(model)

    def serve(inputs: Any) -> Any:
        return model(inputs, training=False)

    if not any(isinstance(each, _COMPOSITE) for each in tf.nest.flatten(signature)):
        archive.add_endpoint("serve", serve, input_signature=[signature])
    else:  # Keras takes such specs only in a function that is already traced
        traced = tf.function(serve, input_signature=[signature])
        traced.get_concrete_function()
        archive.add_endpoint("serve", traced)
    options = tf.saved_model.SaveOptions(experimental_io_device=device)
    with contextlib.redirect_stdout(io.StringIO()):
        archive.write_out(str(path), options)
