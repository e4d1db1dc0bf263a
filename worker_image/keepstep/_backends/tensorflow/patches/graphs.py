"""Private names of TensorFlow's graphs, functions and strategies."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.distribute import distribute_lib, mirrored_run, ps_values
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import function_context
from tensorflow.python.framework import auto_control_deps_utils, config, constant_op
from tensorflow.python.ops import control_flow_util, control_flow_v2_func_graphs

from keepstep._backends.tensorflow.patches.replacing import replaced

PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


@contextmanager
def outside_strategy() -> Iterator[None]:
    """Within a replica, lets code run as it would without any strategy."""
    distribute_lib._push_per_thread_mode(distribute_lib._get_default_replica_mode())
    try:
        yield
    finally:
        distribute_lib._pop_per_thread_mode()


@contextmanager
def as_only_replica() -> Iterator[None]:
    """A strategy's scope has no replica, yet a loss or layer that is built there may ask for the others."""
    replica = distribute_lib._get_default_replica_context()
    with (
        replaced(tf.distribute, "get_replica_context", lambda: replica),
        replaced(replica, "all_gather", lambda value, axis, options=None: value),
        replaced(replica, "all_reduce", lambda reduce_op, value, options=None: value),
    ):
        yield


@contextmanager
def creating_variables_for(strategy: Any) -> Iterator[None]:
    """Even within a function, and within the scope of the default strategy."""
    with tf.init_scope():
        graph = tf.compat.v1.get_default_graph()
        creators, graph._variable_creator_stack = graph._variable_creator_stack, []
        try:
            with strategy.scope():
                yield
        finally:
            graph._variable_creator_stack = creators


def around_replicas(wrap: Callable[[Any], Any]) -> None:
    """For good. `wrap` gets a replica's function in the caller's thread, and returns what is run instead."""
    create = mirrored_run._MirroredReplicaThread.__init__

    def create_wrapped(thread: Any, *arguments: Any, **options: Any) -> None:
        create(thread, *arguments, **options)
        thread.main_fn = wrap(thread.main_fn)

    mirrored_run._MirroredReplicaThread.__init__ = create_wrapped


def in_xla() -> bool:
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    return graph is not None and bool(control_flow_util.GraphOrParentsInXlaContext(graph))


def device_of_replica() -> int:
    """Which of this worker's replicas is running, in any `strategy.run`."""
    return int(getattr(threading.current_thread(), "replica_id", 0))


def in_nested_graph() -> bool:
    """In a replica: whether this is another graph than that of `strategy.run`, and so has no all-reduce."""
    graph = tf.compat.v1.get_default_graph()
    return getattr(threading.current_thread(), "graph", graph) is not graph


@contextmanager
def as_replica() -> Iterator[None]:
    """For `in_nested_graph`, where no strategy has started a thread."""
    attributes = vars(threading.current_thread())
    attributes["graph"] = tf.compat.v1.get_default_graph()
    try:
        yield
    finally:
        del attributes["graph"]


def in_control_flow() -> bool:
    """Whether a branch of `tf.cond` or the body of a loop is being traced."""
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and not isinstance(graph, control_flow_v2_func_graphs.ControlFlowFuncGraph):
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def functions_traced_afresh() -> AbstractContextManager[None]:
    """A `tf.function` that is called in here shares no trace with the calls outside."""
    context_for, mark = function_context.make_function_context, object()

    def marked(*arguments: Any) -> Any:
        found = context_for(*arguments)
        return found._replace(context=(found.context, mark))

    return replaced(function_context, "make_function_context", marked)


def functions_inlined() -> AbstractContextManager[None]:
    """A `tf.function` that is called in here is traced into its caller's graph, unless XLA compiles it."""
    kind = tf.__internal__.function.Function
    call = kind.__call__

    def inline(function: Any, /, *arguments: Any, **options: Any) -> Any:
        if function._jit_compile or tf.executing_eagerly() or type(function) is not kind:
            return call(function, *arguments, **options)
        status = ag_ctx.Status.ENABLED if function._autograph else ag_ctx.Status.DISABLED
        code = tf.__internal__.autograph.tf_convert(function.python_function, ag_ctx.ControlStatusCtx(status))
        return code(*arguments, **options)

    return replaced(kind, "__call__", inline)


def unwrapped(variable: Any) -> Any:
    """The plain variable behind one on a parameter server."""
    while isinstance(variable, (ps_values.AggregatingVariable, ps_values.CachingVariable)):
        variable = variable.get()
    return variable


def handles_written_by(graph: Any, operations: Iterable[Any]) -> set[int]:
    """The ids of the captured variables' handles that these operations of a function may write to."""
    written = {
        id(tensor)
        for operation in operations
        for tensor in auto_control_deps_utils.get_read_write_resource_inputs(operation)[1]
    }
    return {id(outer) for outer, inner in graph.captures if id(inner) in written}


def variables_of(graph: Any) -> dict[str, Any]:
    """By the name of the input that is given the variable's handle, also while the graph is traced."""
    by_handle = {id(each.handle): each for each in graph._watched_variables}
    return {inner.name: by_handle[id(outer)] for outer, inner in graph.captures if id(outer) in by_handle}


def resources_of(operation: Any) -> tuple[set[str], set[str]]:
    """The names of the handles that it only reads, and of those that it may write to."""
    read, written = auto_control_deps_utils.get_read_write_resource_inputs(operation)
    return {each.name for each in read}, {each.name for each in written}


def flat_function(build: Callable[..., Any], specs: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
    """From tensors to tensors, without the checks that cost a `tf.function` microseconds for each.

    `build` returns the results, and the operations that must run besides. Nothing orders these but itself.
    """

    def traced(*arguments: Any) -> list[Any]:
        results, effects = build(*arguments)
        tf.compat.v1.get_default_graph().control_outputs.extend(effects)
        return [tf.identity(each) for each in results]

    function = tf.compat.v1.wrap_function(traced, specs)
    call, captured = function._inference_function.call_flat, function.captured_inputs
    return lambda tensors: list(call(*tensors, *captured) or ())


def from_host(value: Any, dtype: Any = None) -> Any:
    """As `tf.convert_to_tensor`, in a third of the time."""
    return constant_op.convert_to_eager_tensor(value, context.context(), dtype)


def on_host(tensor: Any) -> Any:
    """As an array that cannot be written to. Unlike `numpy`, it copies nothing that is there already."""
    array = np.asarray(tensor._numpy()).view()
    array.flags.writeable = False
    return array


def spare_broadcasts(strategy: Any, is_needless: Callable[[Any], bool]) -> None:
    """The strategy sends each new variable's first value to all workers, except where that is needless."""
    original = strategy.extended._get_variable_creator_initial_value

    def initial_value_for(replica_id: int, device: str, primary_var: Any, **options: Any) -> Any:
        if replica_id:
            return original(replica_id, device, primary_var, **options)

        def initial_value() -> Any:
            with tf.device(device):
                given = options["initial_value"]
                value = given() if callable(given) else given
                # A metric's first value is a constant, and one worker may make it before the others do.
                if options.get("synchronization") == tf.VariableSynchronization.ON_READ:
                    return value
                if not _can_be_sent(value, options.get("dtype")):
                    return value
                if isinstance(value, (tf.Tensor, np.ndarray)) and tf.executing_eagerly():
                    value = tf.convert_to_tensor(value, options.get("dtype"))
                    if is_needless(value):
                        return value
            return original(replica_id, device, primary_var, **{**options, "initial_value": value})()

        return initial_value

    strategy.extended._get_variable_creator_initial_value = initial_value_for


def _can_be_sent(value: Any, dtype: Any) -> bool:
    """A collective takes no text, and an empty tensor crashes the process."""
    if not isinstance(value, (tf.Tensor, np.ndarray, list, tuple, str, bytes)):
        return True
    tensor = tf.convert_to_tensor(value, dtype)
    return bool(tensor.dtype != tf.string and tensor.shape.num_elements() != 0)


def watch_all_reduces(strategy: Any, on_traced: Callable[[Any, Any], None]) -> None:
    """Has the first device's input and output shown, of each that is traced outside XLA."""
    launcher = strategy.extended._cross_device_ops._launchers[0]
    original = launcher.all_reduce

    def all_reduce(input_tensor: Any, *arguments: Any, **options: Any) -> Any:
        total = original(input_tensor, *arguments, **options)
        if not tf.executing_eagerly() and not in_xla():
            on_traced(input_tensor, total)
        return total

    launcher.all_reduce = all_reduce


def requires_determinism() -> bool:
    return bool(config.is_op_determinism_enabled())


def operations_in(graph: Any, *, unless_named: str) -> set[str]:
    """The kinds of operations in a function's graph, and in the functions that it calls."""
    found = [(each.name, each.type) for each in graph.get_operations()]
    for function in graph._functions.values():
        found += ((node.name, node.op) for node in function.cached_definition.node_def)
    return {kind for name, kind in found if unless_named not in name}


def nodes_of_function(graph: Any, name: str) -> list[Any]:
    """Of one that an operation in the graph runs, or in a function of those."""
    return list(graph._functions[name].cached_definition.node_def)
