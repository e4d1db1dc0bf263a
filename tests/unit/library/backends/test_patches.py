"""Each of these fails when Keras moves or changes a private name that the library uses."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from keepstep._backends.tensorflow.patches import datasets, graphs, keras3, legacy, random_ops, variables
from keepstep._backends.tensorflow.patches.replacing import replaced


def test_the_global_seed_state_drives_unseeded_calls():
    draws = []
    for _ in range(2):
        keras3.global_seed_state().assign([1, 2])
        draws.append(keras.random.uniform((4,)).numpy().tolist())
    assert draws[0] == draws[1] != keras.random.uniform((4,)).numpy().tolist()


def test_moving_statistics_leave_out_what_is_frozen():
    live, frozen = keras.layers.BatchNormalization(), keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, trainable=False), live, frozen])
    frozen.trainable = False
    assert list(map(id, keras3.moving_statistics(model))) == [
        id(live.moving_mean),
        id(live.moving_variance),
    ]


@pytest.mark.parametrize("dialect", [keras3, legacy])
def test_a_step_can_be_built_withheld_and_applied(dialect):
    api = dialect.api
    dense = api.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = api.Sequential([dense, api.layers.Dropout(1e-9)])
    assert not dialect.is_compiled(model)
    model.compile(api.optimizers.SGD(0.25), "mse", metrics=["mae"], steps_per_execution=3, jit_compile=True)
    assert (dialect.is_compiled(model), dialect.steps_per_execution(model), dialect.wants_xla(model)) == (
        True,
        3,
        True,
    )
    assert dialect.optimized_variables(model.optimizer, []) is None
    batch = (tf.ones((1, 1)), tf.zeros((1, 1)))
    dialect.build_for(model, batch)
    (kernel,) = dialect.optimized_variables(model.optimizer, model.weights)
    assert (kernel is dense.kernel, len(dialect.metric_variables(model))) == (True, 4)
    assert 0.25 in [each.numpy().sum() for each in dialect.optimizer_variables(model.optimizer)]

    pairs = []
    with dialect.updates_passed_to(model.optimizer, lambda _, each: pairs.extend(each)):
        model.train_step(batch)
    assert (kernel.numpy().item(), pairs[0][0].numpy().item()) == (1, 2)
    dialect.apply_locally(model.optimizer, pairs, lambda variable: variable.value)
    assert (kernel.numpy().item(), model.optimizer.iterations.numpy()) == (0.5, 1)

    with dialect.ObjectSharingScope():
        config = api.saving.serialize_keras_object(model)
    with dialect.ObjectSharingScope():
        again = api.saving.deserialize_keras_object(config)
    assert [type(each) for each in dialect.layers_in(again)][-2:] == [api.layers.Dense, api.layers.Dropout]


def test_seed_states_are_found():
    assert len(keras3.seed_states(keras.Sequential([keras.layers.Dropout(0.5)]))) == 1
    assert legacy.seed_states(tf_keras.layers.Dropout(0.5)) == []
    assert len(legacy.seed_states(tf_keras.layers.Dropout(0.5, force_generator=True))) == 1


def test_a_shares_loss_can_be_corrected():
    with keras3.losses_of_a_share(lambda: 0.25, None):
        assert keras.losses.MeanSquaredError("sum")(np.ones((2, 1)), np.zeros((2, 1))) == 8
    with legacy.losses_of_a_share(lambda: 0.25, None), pytest.raises(ValueError, match="reduction=SUM"):
        tf_keras.losses.MeanSquaredError("sum")(np.ones((2, 1)), np.zeros((2, 1)))


def test_a_metric_can_be_made_to_add():
    layer = keras.Layer()
    layer.mean = keras.metrics.Mean()
    layer.mean.update_state(5.0)
    with keras3.metrics_added_at_once(layer.metrics_variables, lambda variable: variable.value):
        layer.mean.update_state(1.0)
        assert layer.mean.result() == 1
    assert layer.mean.result() == 3


def test_a_replica_can_step_outside_its_strategy():
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        with graphs.outside_strategy():
            assert not tf.distribute.has_strategy()
        assert tf.distribute.has_strategy()


def test_random_operations_are_seeded_but_not_those_of_a_pipeline():
    random_ops.seed_random_operations(lambda: [1, 2])
    try:
        assert tf.random.normal([]) == tf.random.stateless_normal([], [1, 2])
        dataset = tf.data.Dataset.range(2).map(lambda _: tf.random.normal([]))
    finally:
        random_ops.seed_random_operations(None)
    assert "RandomStandardNormal" in datasets.operations(dataset)
    assert list(map(datasets.kind, datasets.transformations(dataset))) == ["Map", "Range"]


def test_a_name_that_has_moved_is_reported():
    with pytest.raises(RuntimeError, match="it has no _moved"), replaced(keras.Layer(), "_moved", None):
        pass


def test_a_keras_that_would_miscount_metrics_is_refused(monkeypatch):
    keras3.require_support()
    monkeypatch.setattr(keras, "__version__", "3.9.2")
    with pytest.raises(RuntimeError, match=r"3\.10 or later"):
        keras3.require_support()


def test_the_variables_that_a_function_writes_are_found_also_in_a_branch():
    read, written, branched = (tf.Variable(1.0) for _ in range(3))

    @tf.function(autograph=False)
    def function():
        written.assign(read)
        tf.cond(read > 0, lambda: branched.assign(read), lambda: read.read_value())

    graph = function.get_concrete_function().graph
    assert graphs.handles_written_by(graph, graph.get_operations()) == {
        id(written.handle),
        id(branched.handle),
    }


def test_values_go_into_a_flat_function_and_come_back_as_views():
    weight = tf.Variable([2.0, 3.0])
    function = graphs.flat_function(lambda x: ([x * weight], []), [tf.TensorSpec([])])
    (product,) = function([graphs.from_host(np.float64(2), tf.float32)])
    array = graphs.on_host(product)
    assert (array.tolist(), array.flags.writeable) == ([4, 6], False)
    assert np.shares_memory(array, graphs.on_host(product))


def test_a_nested_function_can_be_traced_afresh_or_into_its_caller():
    places = []
    inner = tf.function(lambda: places.append(graphs.in_nested_graph()), autograph=False)
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])

    def trace():
        tf.function(lambda: strategy.run(lambda: inner()), autograph=False)()

    trace()
    trace()
    assert places == [True]
    with graphs.functions_traced_afresh():
        trace()
    with graphs.functions_inlined():
        trace()
    assert places == [True, True, False]


def test_xla_and_control_flow_are_noticed():
    places = []

    def look():
        places.append((graphs.in_xla(), graphs.in_control_flow()))

    tf.function(lambda x: (look(), tf.cond(x, look, lambda: None)), autograph=False)(tf.constant(True))
    tf.function(look, jit_compile=True).get_concrete_function()
    assert places == [(False, False), (False, True), (True, False)]


def test_a_replica_has_the_global_seed_generator_of_its_caller():
    keras3.share_settings_with_replicas()
    seen = []
    tf.distribute.MirroredStrategy(["CPU:0"]).run(lambda: seen.append(keras3.global_seed_state()))
    assert seen[0] is keras3.global_seed_state()


def test_a_metrics_variable_can_be_read_locally_and_as_a_number():
    strategy, writes = tf.distribute.MirroredStrategy(["CPU:0"]), []
    with tf.distribute.get_strategy().scope(), graphs.creating_variables_for(strategy):
        total = keras.metrics.Sum().total
    variables.read_locally(total, lambda: writes.append(graphs.device_of_replica()))
    variables.allow_conversion_to_numbers()
    total.value.assign_add(2)  # which TensorFlow refuses for a sum of copies
    strategy.run(lambda: total.assign_add(1))
    assert (float(total), writes, variables.sums_on_read(total)) == (3, [0], True)
    variables.read_as_usual(total)
    with pytest.raises(ValueError, match="cross-replica"):
        total.value.assign_add(2)


def test_variables_and_masks_that_keras_does_not_list_are_found():
    memory = keras.layers.GRU(2, stateful=True)
    memory.build((3, 1, 1))
    memory.sums = {"of": [tf.Variable(1.0)]}
    assert keras3.recurrent_layers(memory) == [memory]
    assert list(map(id, keras3.nested_variables(memory))) == [id(memory.sums["of"][0])]
    masked = tf.ones((2, 1))
    keras3.set_mask(masked, tf.constant([True, False]))
    assert keras.losses.MeanAbsoluteError()(tf.constant([[0.0], [9.0]]), masked) == 1
    assert keras3.mask_of(keras.layers.Masking()(tf.ones((1, 2, 1)))).shape == (1, 2)
