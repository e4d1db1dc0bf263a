"""Times the all-reduces within graphs, which the host does not see."""

import time
import weakref
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.patches.graphs import requires_determinism, watch_all_reduces
from keepstep._core.cluster.collective import StepClock

# In the names of the clock's operations, which are not the script's Python.
MARK = "keepstep_clock"


class GraphClock(StepClock):
    def __init__(self, strategy: Any) -> None:
        """Also sees the all-reduces in a loop of the script's own."""
        super().__init__()
        self._timed_graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        with tf.device("CPU:0"):
            self._in_graphs = tf.Variable(0, dtype=tf.float64, trainable=False)
        watch_all_reduces(strategy, self._time)

    def _waited_so_far(self) -> float:
        return super()._waited_so_far() + float(self._in_graphs.numpy())

    def _time(self, own: Any, total: Any) -> None:
        """No all-reduce waits for this. A graph takes its times in order, so spans never overlap."""
        # A graph that the host is timing gets no clock, since the script may yet turn determinism on.
        # Python's clock needs the GIL, so it times only a graph's first all-reduce, where the others are met.
        if self._is_waiting or (requires_determinism() and total.graph in self._timed_graphs):
            return
        self._timed_graphs.add(total.graph)
        with tf.device(self._in_graphs.device):
            with tf.control_dependencies([own]):
                arrived = _now()
            with tf.control_dependencies([total]):
                self._in_graphs.assign_add(_now() - arrived, read_value=False)


def _now() -> Any:
    if requires_determinism():  # TensorFlow's own clock then raises
        return tf.ensure_shape(tf.numpy_function(time.perf_counter, [], tf.float64, name=MARK), [])
    return tf.timestamp()
