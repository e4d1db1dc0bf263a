"""Which way an assignment takes, and what the operator knows of it afterwards."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from keepstep.protocol.names import ASSIGNMENT_ANNOTATION
from keepstep.protocol.records import Assignment
from keepstep.protocol.stamps import opens
from keepstep_operator.planning.observed.pods import read_pod
from keepstep_operator.runtime.reconcile.assigning import Assigner, may_go_directly
from keepstep_operator.runtime.watches.cache import Cache
from tests.unit.operator.builders import World
from tests.unit.operator.elastic_world import ElasticWorld

START, STOP = Assignment(1, "Start", may_stay=True), Assignment(1, "Stop", successor=2)


@pytest.mark.parametrize(
    ("known", "told", "directly"),
    [
        (START, replace(START, successor=2), True),
        (START, STOP, True),
        (STOP, Assignment(2, "Start"), True),
        (START, Assignment(1, "Stop"), False),
        (START, replace(START, progress_deadline_seconds=60), False),
        (STOP, Assignment(1, "Stop", may_stay=True), False),
        (STOP, STOP, False),
        (Assignment(1, "Prepare", successor=2), Assignment(1, "Prepare", successor=3), False),
    ],
)
def test_only_the_steps_of_a_restart_go_straight_to_the_agent(known, told, directly):
    pod = World().start().observe().pods[0]
    assert may_go_directly(replace(pod, assignment=known), told) == directly


def test_a_step_for_a_thousand_pods_costs_no_write_and_no_key_opens_another_pod():
    template, sent = replace(World().start().observe().pods[0], assignment=START), []
    agents = SimpleNamespace(takes=lambda *_: True, deliver=lambda _, delivery: sent.append(delivery))
    step = [(replace(template, uid=str(number)), STOP) for number in range(1000)]
    assert list(Assigner(None, Cache(lambda _: None), agents).send(step)) == []
    assert [opens(sent[0].key, each.text) for each in sent] == [True] + [False] * 999


def test_the_cache_keeps_what_was_sent_until_the_watch_brings_a_later_annotation():
    pod, cache = World().start().observe().pods[0], Cache(lambda _: None)

    def after_watching(checksum):
        cache.put_pod(replace(pod, assignment_checksum=checksum))
        return cache.pod(pod.job_uid, pod.uid).assignment

    cache.put_pod(replace(pod, assignment_checksum=1))
    cache.put_assignment(pod, START, 2, annotated=True)
    cache.put_assignment(pod, STOP, 3, annotated=False)
    assert [after_watching(each) for each in (1, 2, 2, 4)] == [STOP, STOP, STOP, pod.assignment]


@pytest.fixture
def forgotten():
    """A job in its second attempt, whose members' annotations are still those of the first."""
    world = ElasticWorld(4).train_on(0, 1, 2, 3)
    before = {name: pod["metadata"]["annotations"][ASSIGNMENT_ANNOTATION] for name, pod in world.pods.items()}
    world.evict(0)
    world.follow_restart().train().train(5)
    for name in world.status.kept_pods:
        world.pods[name]["metadata"]["annotations"][ASSIGNMENT_ANNOTATION] = before[name]
    return world


def told(world):
    members = map(world.assignment, world.status.kept_pods)
    return {(each.attempt, each.action, each.successor, *each.members["worker"]) for each in members}


def test_a_new_operator_repeats_the_start_and_restarts_nothing(forgotten):
    forgotten.step()
    assert (forgotten.status.attempt, told(forgotten)) == (2, {(2, "Start", None, 1, 2, 3)})


def test_a_new_operator_hands_over_and_marks_the_pod_that_status_forgets(forgotten):
    leaving = forgotten.pod(3)
    assert [(pod.name, pod.attempt) for pod in forgotten.evict(3).record_attempt] == [(leaving, 2)]
    assert read_pod(forgotten.pods[leaving]).attempt == 2
    assert (forgotten.step().states, told(forgotten)) == (["HandingOver"], {(2, "Start", 3, 1, 2, 3)})


def test_a_new_operator_copes_with_a_member_that_has_finished_and_gone(forgotten):
    forgotten.status.attempts[-1].finished = ["worker-3"]
    forgotten.remove(forgotten.pod(3), seen=False)
    assert [each.attempt for _, each in forgotten.step().assign] == [2, 2]
