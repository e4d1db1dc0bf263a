"""An elastic job starts, shrinks and grows."""

import json
from datetime import timedelta

import pytest

from keepstep.protocol.names import KUEUE_QUEUE_LABEL
from keepstep.protocol.records import Report
from keepstep.protocol.slot import Slot
from keepstep_operator.manifests.naming import spec_hash
from keepstep_operator.planning.observed.pods import read_pod
from keepstep_operator.planning.status.size import GROWING_SHARE, SAVED_UP
from keepstep_operator.settings import Settings
from tests.unit.operator.builders import World, job
from tests.unit.operator.elastic_world import ElasticWorld
from tests.unit.operator.sweep_world import SweepWorld

PEER_LOST = {"outcome": "PeerLost", "activity": "PeerLost", "pending_exit_code": 76}


def full(**options):
    return ElasticWorld(**options).train_on(0, 1, 2, 3)


def test_it_starts_at_once_with_those_that_fit_and_keeps_the_others_pending():
    world = ElasticWorld().train_on(1, 3)
    told = world.assignment(world.pod(3))
    assert (told.members, told.default_shards) == ({"worker": [1, 3]}, 4)
    assert (world.status.workers, world.status.attempts[-1].workers, world.status.phase) == (2, 2, "Running")
    assert [each.pod for each in world.status.newcomers] == ["demo-worker-0-1", "demo-worker-2-1"]
    assert (
        world.condition("FullSize").message == "2 of 4 workers train. worker-0: Insufficient nvidia.com/gpu."
    )


@pytest.mark.parametrize(("delay", "members"), [(14, [0, 1, 2, 3]), (15, [0, 1])])
def test_the_start_waits_a_moment_for_pods_that_have_a_node(delay, members):
    world = ElasticWorld()
    for index in range(4):
        (world.run if index < 2 else world.place)(world.pod(index))
    assert world.step().wake_at == world.now + timedelta(seconds=15)
    world.wait(delay)
    world.run(world.pod(2))
    world.run(world.pod(3))
    world.step()
    assert world.members == members


@pytest.mark.parametrize(("victim", "members"), [(0, [1, 2, 3]), (2, [0, 1, 3])])
def test_after_an_eviction_the_others_go_on_without_a_wait(victim, members):
    world = full()
    began = world.now
    world.evict(victim)
    world.follow_restart()
    assert (world.members, world.now, world.status.failures) == (members, began, 0)
    assert " ".join(world.states) == "Starting Training HandingOver Committing Starting Training"
    assert world.created[4:] == [f"demo-worker-{victim}-2"]
    assert world.assignment(world.pod(members[0])).makes_leader(Slot("worker", members[0]))
    assert "The number of workers went from 4 to 3." in [each.message for each in world.events]


@pytest.mark.parametrize(
    ("offers", "starts"),
    [((7, 7, None), True), ((7, 8, 7), False), ((None, 7, 7), False), ((None, None, None), False)],
)
def test_it_does_not_wait_for_an_upload_if_its_next_leader_has_the_latest_save(offers, starts):
    world = full()
    world.remove(world.pod(0))
    world.step()
    for pod, step in zip(list(world.status.kept_pods), offers, strict=True):
        assert world.members is None
        world.says(pod, **PEER_LOST, successor=2, stored=False, offered_step=step)
    assert (world.members == [1, 2, 3]) == starts


def test_it_does_not_begin_under_a_leader_that_cannot_reach_the_store():
    world = full()
    world.remove(world.pod(0))
    world.step()
    world.says(
        *world.status.kept_pods,
        **PEER_LOST,
        successor=2,
        stored=False,
        offered_step=7,
        storage_error="No route",
    )
    assert world.members is None


def test_it_waits_for_the_upload_of_a_pod_that_leaves():
    world = full()
    leaving = world.pod(0)
    world.evict(0)
    world.says(*(kept := list(world.status.kept_pods)), successor=2, ready=True)
    world.says(leaving, *kept, outcome="Stopped", activity="Stopped", stored=False, offered_step=7)
    assert world.members is None
    world.says(leaving, stored=True)
    assert world.members == [1, 2, 3]


def test_losses_in_a_row_bring_no_backoff():
    world = full(fewest=1)
    for victim in range(3):
        world.remove(world.pod(victim))
        world.step()
        kept = world.status.kept_pods
        world.says(*kept, attempt=victim + 1, **PEER_LOST, successor=victim + 2, stored=True, step=None)
    assert (world.members, world.status.restarts_by_cause) == ([3], {"Deleted": 3})


def test_a_pod_that_falls_silent_is_not_waited_for():
    world = full()
    lost, *others = world.status.kept_pods
    world.says(*others, **PEER_LOST)
    assert world.status.attempts[-1].stop_time
    world.known = {"unanswered": {lost}}
    world.step()
    world.says(*others, successor=2)
    assert (world.members, world.status.restarts_by_cause) == ([1, 2, 3], {"NodeLost": 1})
    assert read_pod(world.pods[lost]).deleted


def test_survivors_promise_to_stay_while_the_cause_is_sought_and_are_next_told_to_start():
    world = full()
    lost, *others = world.status.kept_pods
    world.says(*others, **PEER_LOST)
    assert {(x.action, x.successor, x.may_stay) for x in map(world.assignment, others)} == {("Stop", 2, True)}
    world.says(*others, successor=2)
    world.remove(lost)
    assert {told.action for _, told in [*world.step().assign, *world.step().assign]} == {"Start"}


def test_no_pod_is_blamed_when_none_answers():
    world = full()
    world.says(*world.status.kept_pods[1:], **PEER_LOST)
    world.known = {"unanswered": set(world.pods)}
    assert world.step().states == ["Diagnosing"]


def test_a_kill_is_free_until_it_keeps_coming_at_one_step():
    world = full(fewest=1)
    for victim in range(3):
        world.says(world.pod(victim), outcome="Failed", pending_exit_code=137, step=1)
        if victim < 2:
            world.follow_restart()
            assert (world.members, world.status.failures) == ([*range(victim + 1, 4)], 0)
            world.steps = 0
            world.train()
    world.says(world.pod(3), **PEER_LOST)
    assert (world.status.restarts_by_cause, world.status.failures) == ({"Killed": 2, "Error": 1}, 1)


def test_a_survivor_that_stops_to_start_its_script_again_is_free():
    world = full(fewest=1)
    world.evict(3)
    world.follow_restart()
    for failures, starts_again in ((0, True), (1, False)):
        started = Report(attempt=world.status.attempt, activity="Starting", can_wait=True, stored=True)
        world.reports |= dict.fromkeys(world.status.kept_pods, started)
        stopped = {"outcome": "Stopped", "activity": "Stopped", "pending_exit_code": 75}
        world.says(world.pod(0), **stopped, starts_again=starts_again)
        world.says(world.pod(1), world.pod(2), **PEER_LOST)
        assert world.status.failures == failures
        world.follow_restart()
    assert world.status.restarts_by_cause == {"Evicted": 1, "Resized": 1, "PeerLost": 1}


def test_it_grows_only_for_a_newcomer_that_is_warm_and_puts_it_last():
    world = ElasticWorld().train_on(1, 3)
    world.arrive(0, warm=False)
    told = world.assignment(world.pod(0))
    assert (told.action, told.successor, told.joins, told.default_shards) == ("Prepare", 2, True, 4)
    assert world.train(300).status.attempt == 1
    world.says(world.pod(0), ready=True)
    assert (world.condition("Running").reason, world.status.workers) == ("HandingOver", 2)
    told = world.follow_restart().assignment(world.pod(0))
    assert told.members == {"worker": [1, 3, 0]}
    assert told.cluster == {"worker": ["10.0.0.2:2222", "10.0.0.4:2222", "10.0.0.1:2222"]}
    assert (len(world.created), world.status.restarts_by_cause) == (4, {"Resized": 1})


@pytest.mark.parametrize(("delay", "members"), [(5, [0, 1, 2, 3]), (15, [0, 1, 2])])
def test_arrivals_close_in_time_join_together(delay, members):
    world = ElasticWorld().train_on(0, 1)
    world.arrive(3, warm=False)
    world.arrive(2)
    assert world.train(delay).status.attempt == 1 + (delay == 15)
    world.says(world.pod(3), ready=delay == 5)
    assert world.follow_restart().members == members
    assert [world.assignment(each.pod).successor for each in world.status.newcomers] == [3] * (delay == 15)


def test_a_pending_pod_outlasts_restarts_untouched():
    world = ElasticWorld(5).train_on(0, 1, 2, 3)
    pending = json.dumps(world.pods[world.pod(4)])
    for victim in (0, 1):
        world.evict(victim)
        world.unschedulable(world.pod(victim))
        world.follow_restart().train(5)
    assert json.dumps(world.pods["demo-worker-4-1"]) == pending
    world.arrive(4)
    assert world.follow_restart().members == [2, 3, 4]


def flap(world, rounds):
    """A node comes and goes every 20 s, and each resize takes 2 s. Returns the time spent growing."""
    growing = 0
    for _ in range(rounds):
        attempt = world.status.attempt
        world.arrive(3)
        if world.status.attempt > attempt:
            world.follow_restart().train(2)
            growing += 2
        world.train(20).evict(3)
        if world.members is None:
            world.follow_restart().train(2)
        for name in [name for name in world.pods if read_pod(world.pods[name]).deleted]:
            world.remove(name)
        world.train(20)
    return growing


@pytest.mark.parametrize("rounds", [60, pytest.param(1200, marks=pytest.mark.slow)])
def test_a_node_that_comes_and_goes_takes_little_time_and_leaves_status_small(rounds):
    world = ElasticWorld().train_on(0, 1, 2)
    began = world.now
    growing = flap(world, rounds)
    allowed = GROWING_SHARE * (world.now - began + SAVED_UP).total_seconds()
    assert allowed / 2 < growing <= allowed + 2
    assert len(json.dumps(world.status.to_api())) < 8000
    assert (world.members, world.status.failures) == ([0, 1, 2], 0)
    assert world.status.restarts > rounds


def test_below_the_minimum_it_trains_through_the_notice_and_then_waits_and_says_why():
    world = ElasticWorld().train_on(0, 1)
    leaving = world.pod(0)
    world.evict(0)
    world.unschedulable(world.pod(0))
    world.says(world.pod(1), successor=2, ready=True)
    assert world.condition("Running").reason == "HandingOver"
    world.wait(25)
    world.follow_restart().wait(3600)
    assert leaving not in world.pods
    assert world.condition("Running").message == (
        "Only 1 of the 2 workers that it needs can run. worker-0: Insufficient nvidia.com/gpu."
    )
    assert (world.status.workers, world.status.goodput.current) == (0, "Queued")
    world.arrive(3)
    assert world.members == [1, 3]


def test_it_comes_back_from_nothing_on_other_pods():
    world = ElasticWorld().train_on(0, 1, checkpoint="000001-000000000001")
    world.remove(world.pod(0))
    world.remove(world.pod(1))
    world.step()
    world.train_on(2, 3)
    assert (world.members, world.assignment(world.pod(2)).checkpointed) == ([2, 3], True)


def test_a_newcomer_that_cannot_run_is_named_and_retried_ever_later_at_no_cost():
    world = ElasticWorld().train_on(0, 1)
    for wait in (5, 10, 20):
        failed = world.pod(2)
        world.arrive(2, warm=False)
        world.exit(failed, 1, "Failed", log_tail="ImportError: libcuda")
        world.step()
        assert "worker-2 exited with code 1 (ImportError: libcuda)" in world.condition("FullSize").message
        assert read_pod(world.pods[failed]).deleted
        assert world.train(wait - 1).pod(2) == failed != world.train(1).pod(2)
    assert (world.status.attempt, world.status.failures, world.status.phase) == (1, 0, "Running")


def pulling(world, index, **waiting):
    world.place(name := world.pod(index))
    containers = [{"name": "trainer", "state": {"waiting": waiting}}]
    world.pods[name]["status"] = {"phase": "Pending", "containerStatuses": containers}
    return name


def test_a_newcomer_that_pulls_its_image_for_minutes_holds_up_no_step_join_or_loss():
    world = ElasticWorld().train_on(0, 1)
    slow = pulling(world, 3, reason="PodInitializing")
    for _ in range(30):
        assert (world.train(10).status.attempt, world.status.workers) == (1, 2)
    world.arrive(2)
    assert world.train(15).follow_restart().train(1).members == [0, 1, 2]
    world.evict(0)
    world.unschedulable(world.pod(0))
    assert world.follow_restart().train(1).members == [1, 2]
    world.arrive(3)
    assert (world.follow_restart().status.kept_pods[-1], world.status.failures) == (slow, 0)


def test_a_newcomer_that_cannot_pull_its_image_is_named_before_one_without_a_node():
    world = ElasticWorld().train_on(0, 1)
    pulling(world, 3, reason="ImagePullBackOff", message="No space left on device.")
    size = world.train(3600).condition("FullSize")
    assert size.message == "2 of 4 workers train. worker-3: No space left on device."
    assert (size.reason, world.status.attempt, world.status.phase) == ("ImagePullBackOff", 1, "Running")


def test_a_newcomer_that_crashes_as_the_others_get_ready_for_it_costs_no_failure():
    world = ElasticWorld(backoffLimit=0).train_on(0, 1)
    world.arrive(2)
    world.exit(world.pod(2), 1, "Failed", log_tail="MemoryError")
    world.step()
    assert (world.follow_restart().train(1).members, world.status.failures) == ([0, 1], 0)
    assert "worker-2 exited with code 1 (MemoryError)" in world.condition("FullSize").message


def test_it_does_not_grow_between_two_stages_where_every_script_would_start_again():
    world = ElasticWorld().train_on(0, 1).train(1, activity="Idle")
    world.arrive(2)
    assert world.train(60).status.attempt == 1
    assert world.train(1, activity="Training").follow_restart().members == [0, 1, 2]


def test_a_warm_up_that_never_ends_is_given_up():
    world = ElasticWorld().train_on(0, 1)
    world.arrive(2, warm=False)
    assert "did not report ready within 30 minutes" in world.train(1800).condition("FullSize").message


def test_a_job_none_of_whose_pods_can_run_fails():
    world = ElasticWorld(backoffLimit=1)
    for _ in range(2):
        for name in [each.pod for each in world.status.newcomers]:
            world.run(name)
            world.exit(name, 128, reason="StartError")
        world.step()
        world.wait(60)
    assert world.condition("Failed").reason == "BackoffLimitExceeded"


def test_scaling_replaces_no_sound_pod_and_keeps_the_default_shards():
    world = ElasticWorld().train_on(1, 2, 3)
    world.scale(3)
    assert (world.status.attempt, read_pod(world.pods[world.pod(0)]).deleted) == (1, True)
    world.scale(2)
    assert world.follow_restart().train(1).members == [1, 2]
    assert world.condition("FullSize").status == "True"
    world.scale(3)
    world.arrive(0)
    assert world.follow_restart().status.kept_pods == [
        "demo-worker-1-1",
        "demo-worker-2-1",
        "demo-worker-0-3",
    ]
    assert {world.assignment(name).default_shards for name in world.status.kept_pods} == {4}


def test_a_minimum_above_its_size_makes_it_save_and_wait():
    world = ElasticWorld().train_on(0, 1)
    world.scale(fewest=3)
    assert "Only 2 of the 3 workers" in world.follow_restart().condition("Running").message
    world.scale(fewest=2)
    assert (world.members, len(world.created)) == ([0, 1], 4)


def test_newcomers_warm_up_with_the_shards_of_the_run_and_not_of_the_job():
    world = ElasticWorld().train_on(0, 1, shards=8)
    world.arrive(2, warm=False)
    assert world.assignment(world.pod(2)).default_shards == 8


def test_it_grows_no_further_than_its_shards():
    world = ElasticWorld().train_on(0, 1, shards=3)
    assert len(world.status.newcomers) == 1
    world.arrive(world.status.newcomers[0].index)
    size = world.follow_restart().train(1).condition("FullSize")
    assert (size.reason, world.status.workers, world.status.newcomers) == ("TooFewShards", 3, [])


@pytest.mark.parametrize(("checkpoint", "pods"), [("000001-000000000001", 3), (None, 4)])
def test_the_shards_of_a_stored_run_outlast_an_edit(checkpoint, pods):
    world = ElasticWorld().train_on(0, 1, shards=3, checkpoint=checkpoint)
    world.edit(parameters={"rate": "2"})
    assert len(world.status.newcomers) == pods


def test_a_job_without_a_minimum_has_none_of_this():
    status = World().start().status
    assert (status.elastic, status.goodput.machines, status.condition("FullSize")) == (None, None, None)


def test_a_sweeps_trials_are_elastic_if_its_template_is():
    world = SweepWorld()
    world.sweep.spec.template.spec.roles.worker.min_replicas = 1
    world.step()
    assert {each.is_elastic for each in world.jobs.values()} == {True}


def test_an_edit_replaces_newcomers_too_and_waits_for_its_own_room():
    world = ElasticWorld().train_on(0, 1, 2)
    world.edit(parameters={"rate": "2"})
    assert read_pod(world.pods["demo-worker-3-1"]).deleted
    world.obey()
    world.train_on(0, 1)
    assert world.members is None
    world.run(world.pod(2))
    world.step()
    assert world.status.kept_pods == [f"demo-worker-{index}-2" for index in range(3)]


def test_the_ledger_counts_machine_time():
    world = ElasticWorld().train_on(0, 1)
    world.train(100).arrive(2, warm=False)
    world.train(10).says(world.pod(2), ready=True)
    world.follow_restart().train(2).train(50, save_seconds=4)
    totals = world.status.goodput.machine_totals(world.now)
    assert totals == {"wanted": 4 * 162, "held": 2 * 100 + 3 * 62, "training": 2 * 110 + 3 * 46}


def test_only_being_elastic_and_not_the_size_is_in_the_hash():
    sizes = [
        job(4, role={"minReplicas": 1}),
        job(1, role={"minReplicas": 1}),
        job(3, role={"minReplicas": 2}),
    ]
    assert len({*map(spec_hash, sizes)}) == 1
    assert spec_hash(job(1)) != spec_hash(sizes[1])


def test_on_the_hosts_network_each_pod_has_a_port_that_no_other_has():
    world = ElasticWorld(2, pod_spec={"hostNetwork": True})
    world.scale(5)
    assert len({read_pod(pod).ports.peer for pod in world.pods.values()}) == 5


@pytest.mark.parametrize("words", ["Kueue", "a command", "needs storage"])
def test_what_the_api_server_cannot_refuse_fails_at_once_with_the_rule(words):
    world = World(job(role={"minReplicas": 1}, container={"command": []} if words == "a command" else {}))
    world.job.metadata.labels = {KUEUE_QUEUE_LABEL: "team"} if words == "Kueue" else {}
    world.settings = Settings(agent_image="a") if words == "needs storage" else world.settings
    world.step()
    assert (world.condition("Failed").reason, world.pods) == ("InvalidSpec", {})
    assert words in world.condition("Failed").message
