"""Shows the operations that one thread runs eagerly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks


@contextmanager
def operations_noticed(notice: Callable[[bool], None]) -> Iterator[None]:
    """After each, `notice` is told whether it used a variable or another resource."""

    def callback(kind: str, inputs: Any, *_: Any, **__: Any) -> None:
        notice(any(getattr(each, "dtype", None) is tf.resource for each in inputs))

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)
