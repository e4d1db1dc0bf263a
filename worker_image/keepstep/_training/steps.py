"""`run.steps`: the user's own loop."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from keepstep._training.data import Arrays, Batches, share
from keepstep._training.randomness import Purpose
from keepstep._training.session import Session, require_whole
from keepstep._training.stage import Stage
from keepstep._training.state import State

_NUMBER = tf.TensorSpec([], tf.float64)


def steps(
    session: Session, count: int, objects: Mapping[str, Any], data: Any, batch_size: int | None
) -> Iterator[tuple[int, Any]]:
    """Not a generator itself, so that bad arguments are refused at the call."""
    count = require_whole("count", count, 1)
    if (data is None) != (batch_size is None):
        raise ValueError("Pass data and batch_size together, or neither.")
    if data is None:
        return _loop(session, State(objects, session.team), count, None, 0)
    batch_size = require_whole("batch_size", batch_size, session.team.size)
    return _loop(session, State(objects, session.team), count, Arrays(data, "data"), batch_size)


def _loop(
    session: Session, state: State, count: int, arrays: Arrays | None, batch_size: int
) -> Iterator[tuple[int, Any]]:
    team = session.team
    call = {"method": "steps", "examples": arrays.length if arrays else 0, "batch_size": batch_size}
    stage = Stage.begin(session, state, call, count)
    boundary = stage.boundary
    batches = Batches(arrays.length, batch_size, partial(stage.order, arrays.length)) if arrays else None
    open_step = tf.function(boundary.open, input_signature=[boundary.seeds_spec], autograph=False)
    close_step = tf.function(
        lambda wish, weight: team.strategy.run(lambda: boundary.close(wish, weight)[0]),
        input_signature=[_NUMBER, _NUMBER],
        autograph=False,
    )
    while stage.has_steps_left:
        began = time.perf_counter()
        indices = share(batches.endless(stage.record.step), team) if batches else ()
        open_step(stage.seeds(Purpose.TRAINING))
        try:
            yield stage.record.step, arrays.take(indices) if arrays else None
        except GeneratorExit:
            stage.leave()
            raise
        if not stage.is_open:
            raise RuntimeError("fit or steps was called inside this loop, and stages cannot nest.")
        wishes = close_step(float(session.stopper.wish()), float(len(indices) or 1)).numpy()
        stage.count_step(len(indices), time.perf_counter() - began)
        stage.stop_if_wished(wishes)
        stage.save_if_due()
    stage.finish()
