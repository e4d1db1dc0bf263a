"""Scripts that were written for one process get its results on several."""

import numpy as np
import pytest

from tests.workers import run_workers

SHAPES = [(2, 1), (1, 1), (3, 1), (1, 2), (2, 2)]


def flat(results, prefix=""):
    nested = (
        flat(each, f"{prefix}{name}/") if isinstance(each, dict) else {prefix + name: each}
        for name, each in results.items()
    )
    return {name: value for each in nested for name, value in each.items()}


def compare(script, folder, workers, **parameters):
    """Returns the workers' output."""
    cases = {"cases": parameters["cases"]} if "cases" in parameters else {}
    plain = flat(run_workers(script, folder / "plain", 1, plain="yes", **cases).result)
    ended = run_workers(script, folder / "run", workers, **parameters)
    slots = ["chief-0"] if "ps" in parameters else [f"worker-{rank}" for rank in range(workers)]
    for rank, slot in enumerate(slots):
        got = flat(ended.of(slot))
        expected = {name: each for name, each in plain.items() if rank == 0 or "/leader" not in name}
        assert set(got) == set(expected)
        wrong = {
            name: (got[name], each)
            for name, each in expected.items()
            if np.shape(got[name]) != np.shape(each) or not np.allclose(got[name], each, rtol=1e-5, atol=1e-5)
        }
        assert wrong == {}
    return ended.output


@pytest.mark.slow
def test_own_metrics_cover_the_whole_batch(tmp_path):
    compare("own_metrics.py", tmp_path, 2, cases="in_a_layer own_step_with_compiled_metrics")


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "devices"), SHAPES)
def test_every_use_of_a_metric_gives_what_one_process_does(workers, devices, tmp_path):
    compare("own_metrics.py", tmp_path, workers, devices=devices)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "devices"), SHAPES)
def test_habits_from_one_process_work_or_name_the_cure(workers, devices, tmp_path):
    output = compare("keras_habits.py", tmp_path, workers, devices=devices)
    assert output.count("keepstep: model.fit trains without Keepstep") == 1
    refusal = "REFUSED model.fit cannot train on several workers. Replace it with run.fit(model, ...)."
    assert output.count(refusal) == (workers if workers > 1 else 0)
    assert output.count("keepstep: The step runs without XLA") == (workers * devices > 1)


@pytest.mark.slow
def test_habits_from_one_process_work_with_shards(tmp_path):
    compare("keras_habits.py", tmp_path, 2, variables={"KEEPSTEP_DEFAULT_SHARDS": "3"})


@pytest.mark.slow
def test_own_metrics_get_every_batch_in_order_with_parameter_servers(tmp_path):
    output = compare("own_metrics.py", tmp_path, 2, ps=1, cases="with_frozen_weights")
    assert "The step runs without XLA, since a variable on a parameter server" in output


@pytest.mark.slow
def test_a_metric_that_cannot_get_the_whole_batch_is_refused_with_the_reason(tmp_path):
    ended = run_workers("refused_metrics.py", tmp_path, 2)
    assert (ended.code != 0, ended.output.count("REFUSED ScriptUnsupported")) == (True, 4)
    assert "metric counted needs them all, and cannot reach them inside tf.cond" in ended.output
    assert "metric counted is changed outside its update_state" in ended.output
    assert "The metric counted differs between the workers" in ended.output
