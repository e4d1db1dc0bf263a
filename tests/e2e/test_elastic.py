"""A job with minReplicas trains on whatever machines there are, and ends as a calm run on one worker does."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.e2e.disruptions import SPARE_NODE, cut_off
from tests.e2e.elastic import (
    by_index,
    calm_job,
    elastic_job,
    kill_trainer,
    pending_pods,
    processes,
    result,
    sizes,
    until_short,
    until_size,
)
from tests.e2e.jobs import causes, hurry, placed_pods, seconds
from tests.kubectl import condition
from tests.waiting import eventually

SHARDS = 4
LENGTH = {"epochs": 60, "steps": 60}
# A step takes a quarter of a second or more, so the job lasts two minutes at its fastest.
PACED = {**LENGTH, "shards": SHARDS, "pace": 0.25}
# Only a stop or a rescue saves.
OPTIONS = {"checkpoints": {"everySteps": 10**6}, "backoffLimit": 0}
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def calm(kubectl):
    kubectl.apply(calm_job("calm", LENGTH, SHARDS, **OPTIONS))
    kubectl.until_phase("calm", "Succeeded")
    return result(kubectl, "calm")


@pytest.fixture
def urgent(kubectl):
    about = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    kubectl.apply({**about, "metadata": {"name": "urgent-training"}})
    yield {"priorityClassName": "urgent-training"}
    kubectl("delete", "priorityclass/urgent-training")


def start(kubectl, name, workers, least, pod=None):
    kubectl.apply(elastic_job(name, PACED, workers, least, pod, **OPTIONS))


def finish(kubectl, name, calm, may_lose=0):
    hurry(kubectl, name)
    status = kubectl.until_phase(name, "Succeeded")
    assert result(kubectl, name) == calm
    assert (condition(status, "Exact")["status"], status["failures"]) == ("True", 0)
    assert sum(each.get("lostSteps", 0) for each in status["attempts"]) <= may_lose, status["attempts"]
    return status


def losses(status):
    return [each for each in causes(status) if each not in ("Resized", None)]


@pytest.mark.slow
def test_it_starts_small_grows_and_goes_on_without_those_that_it_loses(kubectl, pool, calm):
    pool.offer(2)
    start(kubectl, "elastic", 3, 1)
    status = until_size(kubectl, "elastic", 2)
    assert "test-machine" in until_short(kubectl, "elastic", "Unschedulable")
    early = {pod: processes(kubectl, pod) for pod in placed_pods(kubectl, "elastic")}
    pool.offer(3)
    status = until_size(kubectl, "elastic", 3, after=status)
    pods = by_index(kubectl, "elastic")
    scripts = {pod: processes(kubectl, pod) for pod in pods.values()}
    assert early.items() <= scripts.items()
    assert all(scripts.values())

    pool.offer(2)
    kubectl.evict(pods[0])
    status = until_size(kubectl, "elastic", 2, after=status)
    assert processes(kubectl, pods[1]) == scripts[pods[1]]
    pool.offer(1)
    kill_trainer(kubectl, pods[1])
    until_size(kubectl, "elastic", 1, after=status)
    eventually(lambda: len(pending_pods(kubectl, "elastic")) == 2, every=0.5)

    status = finish(kubectl, "elastic", calm)
    assert (sizes(status)[-4:], losses(status)) == ([2, 3, 2, 1], ["Evicted", "Killed"])
    assert status["keptPods"] == [pods[2]]
    assert processes(kubectl, pods[2]) == scripts[pods[2]], "the survivor has kept its process"


@slow
def test_one_is_lost_while_another_joins_and_then_two_in_a_row(kubectl, pool, calm):
    pool.offer(3)
    start(kubectl, "crossed", 4, 1)
    status = until_size(kubectl, "crossed", 3)
    leader = status["keptPods"][0]
    pool.offer(4)
    eventually(lambda: len(placed_pods(kubectl, "crossed")) == 4, every=0.2)
    (newcomer,) = set(placed_pods(kubectl, "crossed")) - set(status["keptPods"])
    eventually(lambda: processes(kubectl, newcomer), every=0.2)
    pool.offer(3)
    kill_trainer(kubectl, leader)
    status = until_size(kubectl, "crossed", 3, after=status)

    pool.offer(1)
    old, older = set(status["keptPods"]) - {newcomer}
    kubectl.evict(old)
    kill_trainer(kubectl, older)
    until_size(kubectl, "crossed", 1, after=status)
    assert finish(kubectl, "crossed", calm)["keptPods"] == [newcomer]


@slow
def test_leaders_are_lost_while_the_script_is_in_its_own_code(kubectl, pool, calm):
    pool.offer(3)
    kubectl.apply(elastic_job("busy", {**LENGTH, "shards": SHARDS, "waits": "true"}, 3, 1, **OPTIONS))
    eventually(lambda: len(by_index(kubectl, "busy")) == 3, every=0.5)
    pods = [pod for _, pod in sorted(by_index(kubectl, "busy").items())]
    for stage, lose in (("stage-1", kubectl.evict), ("stage-2", lambda pod: kill_trainer(kubectl, pod))):
        for pod in pods:
            log = partial(kubectl.attempt, "logs", pod)
            eventually(lambda at=stage, log=log: at in log().stdout, seconds=300, every=1, explain=log)
        pool.offer(len(pods) - 1)
        lose(pods.pop(0))
        kubectl.until("busy", lambda status: status["attempts"][-1].get("workers") == len(pods))
        for pod in pods:
            kubectl("exec", pod, "--", "touch", f"/tmp/{stage}")
    status = kubectl.until_phase("busy", "Succeeded")
    assert result(kubectl, "busy") == calm
    assert (condition(status, "Exact")["status"], status["failures"]) == ("True", 0)
    assert (losses(status), len(processes(kubectl, pods[0]))) == (["Evicted", "Killed"], 1)


@slow
def test_the_leaders_node_falls_silent_and_the_others_do_not_wait_for_kubernetes(kubectl, pool, calm, native):
    spare = pool.nodes.index(SPARE_NODE)
    pool.offer(1, node=spare)
    start(kubectl, "silent", 3, 1)
    status = until_size(kubectl, "silent", 1)
    pool.offer(2, node=1 - spare)
    status = until_size(kubectl, "silent", 3, after=status)
    scripts = {pod: processes(kubectl, pod) for pod in status["keptPods"][1:]}
    pool.offer(0, node=spare)
    with cut_off(kubectl, SPARE_NODE):
        cut_at = time.time()
        status = until_size(kubectl, "silent", 2, after=status)
        print(
            "Seconds from the cut to the next step:",
            seconds(status["attempts"][-1]["firstStepTime"]) - cut_at,
        )
        assert {pod: processes(kubectl, pod) for pod in status["keptPods"]} == scripts
    assert "no longer answers" in status["attempts"][-2]["message"]
    # The leader may finish a step with what had reached it, and tells of that once its link is back.
    assert losses(finish(kubectl, "silent", calm, may_lose=1)) == ["NodeLost"]


@slow
def test_below_its_least_it_waits_says_why_and_resumes_from_the_store_on_another_node(kubectl, pool, calm):
    pool.offer(3)
    start(kubectl, "starved", 3, 2)
    until_size(kubectl, "starved", 3)
    last, *others = placed_pods(kubectl, "starved")
    pool.offer(1)
    with ThreadPoolExecutor() as threads:
        list(threads.map(kubectl.evict, others))

    def has_saved_and_waits(status):
        is_stored = status.get("checkpoint", {}).get("step") == status["progress"]["step"]
        return is_stored and condition(status, "Running")["reason"] == "Unschedulable"

    waiting = kubectl.until("starved", has_saved_and_waits)
    assert (waiting["workers"], "test-machine" in condition(waiting, "Running")["message"]) == (0, True)
    pool.offer(0)
    kubectl("delete", "pod", last, "--ignore-not-found")
    eventually(lambda: len(pending_pods(kubectl, "starved")) == 3, every=0.5)

    pool.offer(2, node=1)
    resumed = until_size(kubectl, "starved", 2, after={"attempt": waiting["attempt"] - 1})
    assert resumed["attempts"][-1]["resumedStep"] == waiting["checkpoint"]["step"] > 0
    assert {pod["spec"]["nodeName"] for pod in placed_pods(kubectl, "starved").values()} == {pool.nodes[1]}
    finish(kubectl, "starved", calm)


@slow
@pytest.mark.timeout(900)  # the job makes room only after the other has waited for a while
def test_a_job_that_has_every_machine_makes_room_for_the_least_of_another(kubectl, pool, calm):
    pool.offer(3)
    start(kubectl, "early", 3, 1)
    status = until_size(kubectl, "early", 3)
    start(kubectl, "later", 3, 1)
    until_size(kubectl, "later", 1)
    until_size(kubectl, "early", 2, after=status)
    # Or the machines of the first to end would go to newcomers that nobody has hurried.
    pool.offer(0)
    for name in ("early", "later"):
        finish(kubectl, name, calm)


@slow
def test_a_job_of_higher_priority_shrinks_it_and_it_grows_again_afterwards(kubectl, pool, calm, urgent):
    pool.offer(3)
    start(kubectl, "lower", 3, 1)
    status = until_size(kubectl, "lower", 3)
    start(kubectl, "higher", 2, 2, urgent)
    until_size(kubectl, "higher", 2)
    status = until_size(kubectl, "lower", 1, after=status)
    finish(kubectl, "higher", calm)
    until_size(kubectl, "lower", 3, after=status)
    assert set(losses(finish(kubectl, "lower", calm))) == {"Preempted"}


@slow
def test_scaling_replaces_no_sound_pod_and_stops_at_the_shards(kubectl, pool, calm):
    pool.offer(SHARDS + 1)
    start(kubectl, "scaled", 2, 1)
    status = until_size(kubectl, "scaled", 2)
    first = by_index(kubectl, "scaled")
    scripts = {pod: processes(kubectl, pod) for pod in first.values()}
    kubectl("scale", "trainingjob/scaled", f"--replicas={SHARDS + 1}")
    status = until_size(kubectl, "scaled", SHARDS, after=status)
    assert str(SHARDS) in until_short(kubectl, "scaled", "TooFewShards")
    assert first.items() <= by_index(kubectl, "scaled").items()

    kubectl("scale", "trainingjob/scaled", "--replicas=1")
    (last,) = until_size(kubectl, "scaled", 1, after=status)["keptPods"]
    eventually(lambda: list(kubectl.pods("scaled")) == [last], every=0.5)
    status = finish(kubectl, "scaled", calm)
    assert (status["preemptions"], processes(kubectl, last)) == (0, scripts[last])
