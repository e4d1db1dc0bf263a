"""Which sweeps the API server accepts, and which it refuses at apply."""

import json

import pytest

from keepstep_operator.manifests.trial import build_trial
from keepstep_operator.resource.sweep import TrainingSweep, Trial
from tests.integration.operator.test_resource import with_gpus
from tests.kubectl import training_job
from tests.sweeps import training_sweep

RANGE = {"x": {"linear": {"min": 0, "max": 1}}}
WIDE = {name: {"integer": {"min": -(2**31) + 1, "max": 2**31 - 1}} for name in "abcdefghijkl"}


def drawn(space, **spec):
    return training_sweep("a", space, **{"method": "Random", "maxTrials": 4, **spec})


@pytest.mark.parametrize(
    "sweep",
    [
        training_sweep("a" * 36, {"a": {"integer": {"min": 1, "max": 128}}, "b": {"values": ["x", "y"]}}),
        training_sweep("a", {"a": {"log": {"min": 1e-5, "max": 1, "points": 6}}}, maxTrials=6),
        drawn(WIDE),
        drawn(RANGE, method="Adaptive", halving={}),
        drawn(RANGE, job=training_job("a", objective={"metric": "val_loss"})),
    ],
    ids=["the largest grid", "a whole number as a bound", "wide", "adaptive", "the same objective twice"],
)
def test_what_is_accepted_the_operator_can_read(kubectl, sweep):
    stored = kubectl.dry_run(sweep)
    stored["metadata"]["resourceVersion"] = "1"
    assert set(TrainingSweep.model_validate(stored).spec.space) == set(sweep["spec"]["space"])


@pytest.mark.parametrize("chief", [None, 2])
def test_the_trials_of_a_sweep_stored_with_unequal_gpus_are_accepted_and_get_theirs(kubectl, chief):
    stored = drawn(RANGE, job=with_gpus(chief, 1))
    stored["metadata"] |= {
        "namespace": "default",
        "uid": "12345678-a",
        "resourceVersion": "1",
        "generation": 1,
    }
    stored["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    trial = Trial.model_construct(number=0, job="a-0", parameters={"x": "1"})
    job = build_trial(TrainingSweep.model_validate(stored), trial)
    roles = kubectl.dry_run(job)["spec"]["roles"]
    (trainer,) = roles["chief"]["template"]["spec"]["containers"]
    assert (trainer["resources"]["limits"], roles["worker"]["gpus"]) == (
        {"nvidia.com/gpu": str(chief or 0)},
        1,
    )


REFUSED = {
    "spec.space in body should have at least 1": drawn({}),
    "values in body should have at least 1": drawn({"x": {"values": []}}),
    "spec.template.spec.roles.chief.gpus": drawn(RANGE, job=with_gpus(None, 1)),
    "Duplicate value": drawn({"x": {"values": ["1", "1"]}}),
    "must be of type string": drawn({"x": {"values": [0.1]}}),
    "set one of values, linear, log and integer": drawn({"x": {}}),
    "set one of": drawn({"x": {"values": ["1"], **RANGE["x"]}}),
    "min must be below max": drawn({"x": {"linear": {"min": 1, "max": 1}}}),
    "min must be above 0": drawn({"x": {"log": {"min": 0, "max": 1}}}),
    "min must not be above max": drawn({"x": {"integer": {"min": 2, "max": 1}}}),
    "lower-case": drawn({"Rate": {"values": ["1"]}}),
    "less than or equal to 256": drawn(RANGE, maxTrials=257),
    "maxTrials: Invalid value.*is required": drawn(RANGE, maxTrials=None),
    "needs points": training_sweep("a", RANGE),
    "more combinations than maxTrials": training_sweep("a", maxTrials=2),
    "the limit of 256 trials": training_sweep("a", WIDE),
    "only for the method Adaptive": drawn(RANGE, halving={"factor": 2}),
    "contradicts the sweep's objective": drawn(RANGE, job=training_job("a", objective={"metric": "other"})),
    "a run of its own": drawn(RANGE, job=training_job("a", checkpoints={"run": "shared"})),
    "the sweep's own suspend": drawn(RANGE, job=training_job("a", suspend=True)),
    "name.*36": training_sweep("a" * 37),
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_empty_or_contradictory_sweep_is_refused(kubectl, words):
    with pytest.raises(AssertionError, match=words):
        kubectl.dry_run(REFUSED[words])


def test_the_search_is_fixed_and_its_pace_and_template_are_not(kubectl):
    def edit(**spec):
        return kubectl.attempt("patch", "tsw", "a", "--type=merge", "-p", json.dumps({"spec": spec}))

    kubectl.apply(drawn(RANGE))
    try:
        assert "cannot change" in edit(seed=1).stderr
        assert "cannot change" in edit(space={"y": {"values": ["1"]}}).stderr
        assert edit(parallelism=2, maxTrials=9, template={"spec": {"backoffLimit": 1}}).returncode == 0
    finally:
        kubectl("delete", "tsw", "a")
