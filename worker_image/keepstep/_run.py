"""The library's public face. A framework loads in `init`, since the launcher imports this package too."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from keepstep.protocol.records import Phase

if TYPE_CHECKING:
    from keepstep._backends.common.backend import LocalBackend
    from keepstep._core.session import Session
    from keepstep._keras.api import KerasApi
    from keepstep._keras.evaluate import Reducers


def init(
    *,
    seed: int = 0,
    framework: Literal["tensorflow", "torch", "jax"] | None = None,
    shards: int | None = None,
    deterministic: bool = False,
    checkpoints: bool = True,
    checkpoint_every_steps: int | None = None,
    checkpoint_every_seconds: int | None = None,
    objective: str | None = None,
    goal: Literal["Minimize", "Maximize"] = "Minimize",
    all_reduce: Literal["auto", "ring", "nccl"] = "auto",
    bucket_bytes: int = 32 << 20,
) -> Run:
    """Join the job's other processes. Call it once, before the framework computes anything.

    With parameter servers it returns only on the leader, which the others serve. Where the job's spec sets
    an interval or an objective, the spec wins.

    Args:
        seed: Decides the initial weights, the order of the data and every random draw.
        framework: The only one that is imported. Without it, the job's `spec.framework`, else TensorFlow.
        shards: Cut each batch into so many parts. Any number of workers up to that then gives the same bits.
        deterministic: Use only deterministic kernels, which exact results on GPUs need.
        checkpoints: False saves none, so that a restart begins at step 0.
        checkpoint_every_steps: The interval between saves. With neither, saves take under 2% of the time.
        checkpoint_every_seconds: Likewise.
        objective: The metric that picks the best checkpoint. Each improvement forces a save.
        goal: Which way the objective improves.
        all_reduce: How gradients are summed.
        bucket_bytes: How many bytes of gradients travel in one all-reduce.
    """
    from keepstep import _frameworks
    from keepstep._core import process
    from keepstep._core.settings import Options, default_framework

    options = Options(
        seed=seed,
        framework=default_framework() if framework is None else framework,
        shards=shards,
        deterministic=deterministic,
        checkpoints=checkpoints,
        checkpoint_every_steps=checkpoint_every_steps,
        checkpoint_every_seconds=checkpoint_every_seconds,
        objective=objective,
        goal=goal,
        all_reduce=all_reduce,
        bucket_bytes=bucket_bytes,
    )
    backend = _frameworks.module(options.framework, "backend").BACKEND
    if options.framework != "tensorflow":
        return Run(process.start(options, backend))

    from keepstep._backends.tensorflow.patches import keras3
    from keepstep._keras import model_methods
    from keepstep._keras.api import KerasApi

    keras3.require_support()
    session = process.start(options, backend)
    keras = KerasApi(session)
    model_methods.adapt(keras.collective, session.stages, session.notes)
    return Run(session, keras)


def load(
    path: str | os.PathLike[str],
    *,
    compile: bool = True,
    best: bool = False,
    custom_objects: Mapping[str, Any] | None = None,
    into: Any = None,
    name: str | None = None,
) -> Any:
    """The model in a checkpoint or an export.

    Of TensorFlow that is a Keras model: to train it on, call this in `run.strategy.scope()`. Of PyTorch and
    JAX it is the weights by their names, or what was given as `into`.

    Args:
        path: A checkpoint, a local run's folder, an exported model's folder, or that model's file.
        compile: Also restore the loss, the metrics and the optimizer with its state.
        best: Of a run's folder, take the best checkpoint by the objective in place of the latest.
        custom_objects: As in Keras: classes and functions that are not registered, by name.
        into: A PyTorch or NNX module to fill, or a pytree of which to return a filled copy.
        name: Which entry of `state` to take from a checkpoint of PyTorch or JAX, if several have weights.
            A part of one, or of an export, is named by its path, as in "train.params".
    """
    from keepstep import _frameworks

    if "://" in os.fspath(path):
        raise ValueError(f"{path} is not on this machine: fetch it with `keepstep checkpoints pull`.")
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} is no checkpoint, folder of checkpoints or exported model.")
    if (framework := _frameworks.of_stored(Path(path))) != "tensorflow":
        return _frameworks.module(framework, "load").load(Path(path), best=best, name=name, into=into)
    if into is not None or name is not None:
        raise TypeError(f"into and name are for PyTorch and JAX, and {path} holds nothing of those.")

    from keepstep._keras import load as loading

    return loading.load(path, compile=compile, best=best, custom_objects=custom_objects)


class Run:
    """This process's part in a training run. `init` returns it.

    Each call of `fit` or `steps` is a stage. After a restart the script runs from its top: stages that had
    finished only restore their result, and the one that was interrupted goes on from its checkpoint.
    """

    def __init__(self, session: Session[Any], keras: KerasApi | None = None) -> None:
        from keepstep._core.process import exiting_if_peer_lost

        self._session, self._keras_api = session, keras
        self._exiting_if_peer_lost = partial(exiting_if_peer_lost, session)

    @property
    def strategy(self) -> Any:
        """The `tf.distribute.Strategy` in whose scope models, optimizers and metrics must be created."""
        return self._keras.collective.strategy

    @property
    def device(self) -> Any:
        """Where this process computes, as its framework names that: its GPU, or else the CPU."""
        return self._session.backend.device

    @property
    def role(self) -> str:
        """chief, worker or evaluator."""
        return self._session.settings.membership.role

    @property
    def rank(self) -> int:
        return self._identity("rank")

    @property
    def world_size(self) -> int:
        """How many processes run the script in step with this one."""
        return self._identity("world_size")

    @property
    def is_leader(self) -> bool:
        return bool(self._identity("is_leader"))

    @property
    def parameters(self) -> Mapping[str, str]:
        """The job's `spec.parameters`."""
        return self._session.parameters

    def fit(
        self,
        model: Any,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
        *,
        log_every: int | None = None,
        validate_every: int | None = None,
        validate_first: bool = False,
        reducers: Reducers | None = None,
        state: Mapping[str, Any] | None = None,
        profile: range | None = None,
        export: bool = True,
    ) -> Any:
        """Train a compiled Keras model, and return its `History`. Keras' arguments mean what they do there.

        Args:
            x: Arrays; an object whose `__getitem__` gives examples; a `PyDataset` or `tf.data.Dataset` of
                global batches; or a function from a `tf.distribute.InputContext` to this worker's dataset.
            batch_size: The global batch size, for arrays and examples.
            log_every: Also log the epoch's results so far after every so many steps.
            validate_every: Also validate after every so many steps.
            validate_first: Also validate before the first step.
            reducers: More validation metrics, as in `evaluate`.
            state: What training changes besides the model and the callbacks, as in `steps`.
            profile: The run's steps to trace for TensorBoard's profiler.
            export: End with `export`.
        """
        trainer = self._keras.trainer

        from keepstep._backends.tensorflow.data.choosing import Data
        from keepstep._keras.fit_arguments import Arguments

        arguments = Arguments(
            data=Data(x, y, sample_weight),
            batch_size=batch_size,
            epochs=epochs,
            verbose={0: 0, 2: 2}.get(cast(int, verbose), 1),
            callbacks=callbacks,
            validation_split=validation_split,
            validation_data=validation_data,
            shuffle=shuffle,
            class_weight=class_weight,
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
            validation_freq=validation_freq,
            log_every=log_every,
            validate_every=validate_every,
            validate_first=validate_first,
            reducers=reducers,
            state={} if state is None else state,
            profile=profile,
            export=export,
        )
        with self._exiting_if_peer_lost(), self._session.between_stages.call(is_stage=True):
            return trainer.fit(model, arguments)

    def evaluate(
        self,
        model: Any,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        *,
        reducers: Reducers | None = None,
    ) -> Any:
        """As Keras' `evaluate`, on any data that `fit` takes. Every worker calls it, and gets one result.

        Args:
            reducers: More metrics, each a pair of functions. `collect(y, predictions)` gets each worker's
                share of each batch, and `combine(collected)` turns the list of all its results into a number.
        """
        evaluator = self._keras.evaluator

        from keepstep._backends.tensorflow.data.choosing import Data

        with self._exiting_if_peer_lost(), self._session.between_stages.call():
            return evaluator.evaluate(
                model,
                Data(x, y, sample_weight),
                batch_size=batch_size,
                steps=steps,
                callbacks=callbacks,
                reducers=reducers,
                verbose=verbose != 0,
                return_dict=return_dict,
            )

    def steps(
        self,
        count: int,
        *,
        state: Mapping[str, Any],
        data: Any = None,
        batch_size: int | None = None,
        score: Callable[[], Mapping[str, Any]] | None = None,
        profile: range | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Drive your own loop: yields `(step, batch)` for the steps of `range(count)` that remain.

        Args:
            count: The step to train up to.
            state: All that training changes, by name: models, optimizers, schedulers and metrics; variables;
                random generators; dicts and lists of plain values; and objects with `state_dict` and
                `load_state_dict`. In JAX it is a dict of pytrees, which the loop reads and assigns to.
            data: Arrays, a dataset or a loader. `batch` is this worker's share, on its device. With
                `shards`, it is only for `backward` or `value_and_grad`.
            batch_size: The global batch size, for arrays and examples.
            score: Returns the metrics of the current state. Only an evaluator calls it, for each checkpoint.
            profile: The run's steps to trace for TensorBoard's profiler.
        """
        with self._session.between_stages.call():
            return self._session.loop.steps(count, state, data, batch_size, score, profile)

    def backward(
        self, loss_of: Callable[[Any], Any], batch: Any, *, scaler: Any = None, has_aux: bool = False
    ) -> Any:
        """For PyTorch: adds the whole batch's gradient to each `.grad` in `state`, and returns its loss.

        Every worker calls it, in a loop over `steps`.

        Args:
            loss_of: Returns the mean loss of the examples in one shard.
            batch: As `steps` has yielded it.
            scaler: The `GradScaler` in `state`. The gradients are then scaled, and the returned loss is not.
            has_aux: `loss_of` returns the loss and other numbers, and so does this. They are averaged.
        """
        with self._exiting_if_peer_lost():
            return self._session.loop.open_step("backward").backward(loss_of, batch, scaler, has_aux)

    def value_and_grad(
        self, loss_of: Callable[..., Any], variables: Any, batch: Any, *more: Any, has_aux: bool = False
    ) -> tuple[Any, Any]:
        """For JAX, and for TensorFlow with `shards`: the whole batch's loss, and its gradients.

        Every worker calls it, in a loop over `steps`.

        Args:
            loss_of: Returns the mean loss of the examples in one shard. It is called as
                `loss_of(variables, shard, *more)` in JAX, and as `loss_of(shard, *more)` in TensorFlow. It
                may be compiled with `jax.jit` or `tf.function`.
            variables: In any structure, which the gradients then have too.
            batch: As `steps` has yielded it.
            more: Passed on to `loss_of`. Of each JAX key in them, every shard gets one of its own.
            has_aux: `loss_of` returns the loss and other arrays, and so does this. They are averaged.
        """
        with self._exiting_if_peer_lost():
            step = self._session.loop.open_step("value_and_grad")
            return step.value_and_grad(loss_of, variables, batch, more, has_aux)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Record numbers for the current step. The leader's go into status, the history and TensorBoard."""
        with self._session.between_stages.lock:
            self._session.stages.log(metrics)

    def export(self, model: Any, *, input_signature: Any = None) -> None:
        """Store the model as the run's result. Every worker calls it.

        A Keras model becomes a `.keras` file and a SavedModel, and a PyTorch module or a pytree safetensors.

        Args:
            input_signature: The `tf.TensorSpec`s of a Keras model's inputs, if it declares none.
        """
        session, batch_spec = self._session, None if input_signature is None else (input_signature,)
        with self._exiting_if_peer_lost(), session.between_stages.lock, session.progress.during(Phase.SAVING):
            if self._keras_api or batch_spec:
                self._keras.exporter.export(model, batch_spec, required=True)
            else:
                cast("LocalBackend", session.backend).export(model, session.stages, session.exports)

    def cache(
        self,
        build: Callable[[], Any],
        folder: str | os.PathLike[str] | None = None,
        *,
        name: str,
        version: str,
    ) -> Any:
        """The `tf.data.Dataset` that `build` returns, read from a cache. Only the first to ask builds it.

        Args:
            folder: Where the cache is. Without it, in the job's store, or outside a pod in `.keepstep/cache`.
        """
        self._require_tensorflow()

        from keepstep._backends.tensorflow.data.cache import cached

        return cached(build, folder, name, version, self._session.stages.record.seed)

    @property
    def _keras(self) -> KerasApi:
        self._require_tensorflow()
        return cast("KerasApi", self._keras_api)

    def _require_tensorflow(self) -> None:
        if self._keras_api is None:
            raise TypeError(
                "strategy, fit, evaluate, cache and input_signature are for TensorFlow, and this run's "
                f"framework is {self._session.settings.options.framework}. Write a loop over run.steps."
            )

    def _identity(self, name: str) -> int:
        with self._session.between_stages.lock:
            stage = self._session.stages.current
            is_in_stage = self._session.loop.is_in_body or bool(stage and stage.is_open)
            return self._session.regrouping.answer(name, is_in_stage=is_in_stage)
