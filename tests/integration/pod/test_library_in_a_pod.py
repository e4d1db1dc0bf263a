"""The library under a real launcher and agent."""

import json
import sys
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from keepstep_agent.storage import open_store
from keepstep_agent.storage.catalog import Catalog
from tests.integration.pod.pod import variables_for
from tests.repeats import repeats
from tests.workers import SCRIPTS, result_in

BEGIN = {
    "numpy": f"""
import sys, keepstep, numpy as np
sys.path.append({str(SCRIPTS.parents[1])!r})
from keepstep._core import process, settings
from tests.numpy_backend import NumPyBackend
run, total = keepstep.Run(process.start(settings.Options(), NumPyBackend)), np.zeros(())
def add(rows): total[...] += rows.sum()
""",
    "tensorflow": """
import sys, keepstep, numpy as np, tensorflow as tf
run, total = keepstep.init(), tf.Variable(0.0)
def add(rows): total.assign_add(tf.reduce_sum(rows))
""",
}


@pytest.fixture(params=["numpy", *repeats("tensorflow")])
def begin(request):
    return BEGIN[request.param]


def piped(pod, script):
    return pod.launch("bash", "-c", '"$0" -c "$1" | cat', sys.executable, script).ended()


def test_a_pipe_does_not_hide_that_the_script_failed(new_pod, begin):
    assert piped(new_pod(), begin + "sys.exit('The data is missing.')")[1].outcome == "Failed"


def test_a_real_script_is_stored_measured_and_resumed(new_pod, begin):
    script = """
import time
for step, batch in run.steps(%d, state={"total": total}, data=np.ones(10), batch_size=4):
    add(batch)
    run.log({"total": total, 'odd "name"': float("nan")})
    time.sleep(0.5 * (step <= 5))  # steps that a stop would have to wait for
try: sys.exit(2)
except SystemExit as caught: sys.exit(caught.code - 2)
"""
    code, report = piped(new_pod(), begin + script % 5)
    assert (code, report.outcome, report.checkpoint) == (0, "Finished", "000001-000000000005")
    assert (report.stop_seconds >= 1, report.commit_seconds > 0) == (True, True)

    second = new_pod().launch(sys.executable, "-c", begin + script % 8)
    code, report = second.ended()
    assert (code, report.resumed_step, report.step, report.metrics["total"]) == (0, 5, 8, "32")

    samples = [
        each for family in text_string_to_metric_families(second.get("/metrics")) for each in family.samples
    ]
    labels = {"training_job": "job", "training_namespace": "ns", "role": "worker", "index": "0"}
    assert all(sample.labels.items() >= labels.items() for sample in samples)
    values = {(sample.name, sample.labels.get("name")): sample.value for sample in samples}
    assert values["keepstep_step", None] == values["keepstep_checkpoint_step", None] == 8
    assert values["keepstep_examples_total", None] == 12
    assert values["keepstep_step_duration_seconds_count", None] == 3
    assert values["keepstep_metric", "total"] == 32
    assert ("keepstep_metric", 'odd "name"') in values
    assert values["keepstep_checkpoint_timestamp_seconds", None] == pytest.approx(report.ended_at, abs=30)


FROZEN = """
import sys, time, keepstep, tensorflow as tf
from keepstep.protocol.folder import AttemptFolder, saved_checkpoints
run, outbox = keepstep.init(checkpoint_every_steps=1), AttemptFolder.from_environment().outbox
backbone = tf.range(2.0**21) * ("evaluator" not in sys.argv)
state = {"backbone": tf.Variable(backbone, trainable=False), "head": tf.Variable(0.0)}
for length in (2, %d):
    for _ in run.steps(length, state=state, score=lambda: {"sum": state["head"] + state["backbone"][3]}):
        state["head"].assign_add(state["backbone"][2])
        while saved_checkpoints(outbox): time.sleep(0.01)
print("RESULT", float(state["head"]))
"""


@pytest.mark.slow
def test_a_frozen_backbone_is_stored_twice_for_all_stages_and_attempts_and_scored(new_pod, on_volume):
    for length in (3, 6):
        code, report = new_pod().launch(sys.executable, "-c", FROZEN % length).ended()
        assert (code, result_in(report.log_tail), report.warning) == (0, 2 * (2 + length), None)
    store = open_store(on_volume)
    large = [each.path[:25] for each in store.objects("files") if each.size >= 8 << 20]
    assert large == ["files/000001-000000000001", "files/000001-000000000002"]
    files = [each for manifest in Catalog(store).read().checkpoints.values() for each in manifest.files]
    assert all(each.shared for each in files if each.size >= 8 << 20)

    evaluator = new_pod(attempt=2, role="evaluator").launch(sys.executable, "-c", FROZEN % 6, "evaluator")
    assert evaluator.ended()[1].outcome == "Finished"
    assert json.loads(store.read(f"scores/{report.checkpoint}.json"))["metrics"] == {"sum": "19.0"}


TRAINS = """
import json, keras, numpy as np, keepstep
run = keepstep.init(seed={seed}, checkpoint_every_steps=1)
model = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(0.2), keras.layers.Dense({units})])
model.compile(keras.optimizers.Adam({rate}), "mse")
x = np.arange(12.0).reshape(6, 2)
run.fit(model, x, x[:, :1], 2, {epochs}, 0, export=False)
print("RESULT", json.dumps([model.get_weights()[0].tolist(), int(model.optimizer.iterations)]))
"""


@pytest.fixture
def train(new_pod, on_volume):
    """Each call is a new job, with a run of its own."""

    def call(run, source=None, state=None, **numbers):
        env = variables_for(replace(on_volume, url=f"{on_volume.url}-{source}"), "SOURCE_") if source else {}
        env["KEEPSTEP_WARM_START_CHECKPOINT"] = "Latest"
        pod = new_pod(replace(on_volume, url=f"{on_volume.url}-{run}"), attempt=1, env=env)
        pod.env["KEEPSTEP_WARM_START_STATE"] = state or ""
        script = TRAINS.format(**{"seed": 0, "units": 1, "rate": 0.1, "epochs": 1, **numbers})
        return pod.launch(sys.executable, "-c", script).ended()[1]

    return call


@pytest.mark.slow
def test_a_warm_start_takes_the_weights_or_the_whole_state(train):
    weights, _ = result_in(train("source").log_tail)
    assert result_in(train("weights", "source", "Weights", seed=1, rate=0.0).log_tail) == [weights, 3]
    whole = train("all", "source", "All", seed=1)
    assert (whole.step, result_in(whole.log_tail)) == (3, result_in(train("long", epochs=2).log_tail))

    wider = train("wider", "source", "Weights", units=4)
    assert (wider.outcome, wider.checkpoint) == ("Failed", None)
    assert "Cannot warm start: model/0 (Dense) is float32[2, 4]" in wider.log_tail


@pytest.mark.slow
def test_a_run_that_diverges_fails_with_its_last_finite_checkpoint_stored(train):
    report = train("diverges", rate=1e30, epochs=9)
    assert (report.outcome, "FloatingPointError: Training has diverged" in report.log_tail) == (
        "Failed",
        True,
    )
    assert 0 < int(report.checkpoint.split("-")[1]) == report.step - 1


@pytest.mark.slow
def test_an_evaluator_pod_scores_what_a_trainer_pod_stores(new_pod, on_volume):
    script = SCRIPTS / "counting.py"
    trainer = new_pod(attempt=1, env={"KEEPSTEP_HAS_EVALUATOR": "true"}).launch(sys.executable, script)
    evaluator = new_pod(attempt=1, role="evaluator").launch(sys.executable, script)
    trained, scored = trainer.ended()[1], evaluator.ended()[1]
    assert (trained.outcome, scored.outcome, trained.inexact) == ("Finished", "Finished", "")
    assert result_in(scored.log_tail) == {**result_in(trained.log_tail), "leads": False}
    assert (scored.best_checkpoint, scored.best_value) == ("000001-000000000015", "2231.0")
    assert set(trained.outputs) == {"history", "log", "model", "tensorboard"}
    score = json.loads(open_store(on_volume).read(f"scores/{trained.checkpoint}.json"))
    assert score["metrics"] == {"counter": "5.0"}
