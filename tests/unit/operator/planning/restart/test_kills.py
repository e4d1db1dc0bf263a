"""An elastic job goes on at its agent's word that a container was killed, and hears why afterwards."""

import pytest

from tests.unit.operator.planning.restart.test_resizing import PEER_LOST, full


def kill(world, index=0):
    """The kubelet has yet to notice, and the survivors have saved."""
    victim = world.pod(index)
    others = [each for each in world.status.kept_pods if each != victim]
    world.says(victim, was_killed=True)
    world.says(*others, **PEER_LOST, successor=world.status.attempts[-1].number + (world.members is not None))
    return victim


def counts(world):
    status = world.status
    return status.restarts, status.restarts_by_cause, status.preemptions, status.failures


def test_the_survivors_go_on_before_the_kubelet_has_spoken_and_the_pod_stays_until_it_has():
    victim = kill(world := full())
    assert (world.members, counts(world)) == ([1, 2, 3], (0, {}, 0, 0))
    assert "worker-0 was killed. Restarting as attempt 2." in [each.message for each in world.events]
    assert "deletionTimestamp" not in world.train().pods[victim]["metadata"]
    world.exit(victim, 137)
    world.step()
    assert (counts(world), world.status.attempts[0].exit_code) == ((1, {"Killed": 1}, 1, 0), 137)
    assert (counts(world.train()), world.status.attempt) == ((1, {"Killed": 1}, 1, 0), 2)


@pytest.mark.parametrize(
    ("code", "reason", "cause", "words"),
    [(137, "OOMKilled", "OOMKilled", "ran out of memory"), (1, "Error", "Error", "exited with code 1")],
)
def test_a_fault_that_shows_afterwards_is_counted_and_told(code, reason, cause, words):
    victim = kill(world := full(backoffLimit=3))
    world.exit(victim, code, reason=reason)
    world.step()
    attempt, event = world.status.attempts[0], next(each for each in world.events if each.reason == cause)
    assert (attempt.cause, counts(world), world.members) == (cause, (1, {cause: 1}, 0, 1), [1, 2, 3])
    assert words in attempt.message
    assert (event.message, event.warning) == (f"{attempt.message}, failure 1 of the 3 allowed.", True)


def test_it_is_a_kill_if_the_pod_goes_without_a_word():
    victim = kill(world := full())
    world.remove(victim)
    world.step()
    assert counts(world) == (1, {"Killed": 1}, 1, 0)


@pytest.mark.parametrize("options", [{"backoffLimit": 1}, {"fewest": 4}])
def test_the_kubelet_is_waited_for_if_the_job_could_not_simply_go_on(options):
    victim = kill(world := full(**options))
    assert world.status.attempt == 1
    world.exit(victim, 137, reason="OOMKilled")
    world.step()
    assert (world.status.attempts[0].cause, world.status.failures) == ("OOMKilled", 1)


@pytest.mark.parametrize("is_confirmed", [True, False])
def test_it_is_also_waited_for_after_a_failure_or_what_may_be_one(is_confirmed):
    first = kill(world := full(fewest=1))
    if is_confirmed:
        world.exit(first, 137, reason="OOMKilled")
    kill(world.train(), 1)
    assert [each.cause for each in world.status.attempts] == ["OOMKilled" if is_confirmed else "Killed", None]


def test_running_out_of_memory_counts_though_the_pod_seemed_lost_and_was_deleted():
    world = full()
    victim = world.pod(0)
    world.says(victim, was_killed=True)
    del world.reports[victim]
    world.step()
    assert ("deletionTimestamp" in world.pods[victim]["metadata"], world.status.restarts) == (True, 0)
    world.exit(victim, 137, reason="OOMKilled")
    world.step()
    assert counts(world) == (1, {"OOMKilled": 1}, 0, 1)


def test_it_is_a_kill_if_the_kubelet_is_silent_past_the_pods_deadline():
    world = full()
    world.delete(kill(world))
    assert counts(world.train(29)) == (0, {}, 0, 0)
    assert counts(world.train(1)) == (1, {"Killed": 1}, 1, 0)


@pytest.mark.parametrize(("fewest", "members", "cause"), [(2, [2, 3], "Killed"), (3, [0, 1, 2, 3], None)])
def test_all_that_are_killed_at_once_count_against_the_fewest_workers(fewest, members, cause):
    world = full(fewest=fewest)
    pods = [world.pod(index) for index in range(4)]
    world.says(*pods[:2], was_killed=True)
    world.says(*pods[2:], **PEER_LOST, successor=2)
    assert (world.members, world.status.attempts[0].cause) == (members, cause)


def test_an_eviction_at_the_same_moment_is_blamed_first():
    world = full()
    world.delete(world.pod(2), "EvictionByEvictionAPI")
    world.says(world.pod(0), was_killed=True)
    assert counts(world) == (1, {"Evicted": 1}, 1, 0)
