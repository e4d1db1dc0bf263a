"""The property test's lives, for elastic jobs: room comes and goes, and newcomers suffer too."""

import random

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from keepstep.protocol.status import Cause
from keepstep_operator.planning.restart.attempts import is_presumed
from keepstep_operator.planning.restart.machine import State, state_of
from tests.repeats import repeats
from tests.unit.operator.builders import job
from tests.unit.operator.machines import KILLS
from tests.unit.operator.planning.restart import test_properties
from tests.unit.operator.planning.restart.test_properties import ORDERS, explore

SEEN = set()


class ElasticLife(test_properties.Life):
    @initialize(
        replicas=st.integers(2, 4),
        fewest=st.integers(1, 2),
        room=st.sampled_from([1, 2, 3, 99]),
        others=st.sampled_from([{}, {}, {"evaluator": {}}]),
        limit=st.sampled_from([9, 9, 0]),
        reachable=st.sampled_from([True, True, True, False]),
        strategy=st.sampled_from(["Handover", "Handover", "InPlace"]),
    )
    def create(self, replicas, fewest, room, others, limit, reachable, strategy):
        spec = {"role": {"minReplicas": fewest}, "backoffLimit": limit, "restartStrategy": strategy}
        self.world = self.simulation(job(replicas, others=others, **spec), reachable=reachable, can_wait=True)
        self.world.room = room
        self.ended, self.final, self.edits, self.ever_suspended = {}, None, 0, False
        self.members = {}

    def scale(self, spec, chance):
        worker = spec.roles.worker
        worker.min_replicas, worker.replicas = sorted(chance.randint(1, 4) for _ in range(2))

    @rule(room=st.integers(1, 5), order=ORDERS)
    def room_changes(self, room, order):
        chance, self.world.room = random.Random(order), room
        for _ in range(chance.randrange(8)):
            self.world.calm_tick()
            self.status_is_true()
        self.jostle(chance)

    @rule(fault=st.sampled_from(list(KILLS)), order=ORDERS)
    def a_container_is_killed_and_the_operator_is_quicker_than_its_kubelet(self, fault, order):
        world, chance = self.world, random.Random(order)
        self.leave_in_peace(lambda: self.final or any(world.trains(each) for each in world.scripts()))
        if scripts := world.scripts():
            world.befall(victim := chance.choice(scripts), fault)
        for _ in range(chance.randrange(8) if scripts else 0):
            world.catch_up()
            world.poll()
            world.reconcile(writes=chance.choice([None] * 8 + [0, 1, 2]))
            for machine in [each for each in world.machines.values() if each is not victim]:
                world.advance(machine)
            self.status_is_true()
        self.jostle(chance)

    def status_is_true(self):
        super().status_is_true()
        world, status = self.world, self.world.job.status
        assert Cause.SPEC_CHANGED not in status.restarts_by_cause, "scaling replaces no pod"
        for attempt in (each for each in status.attempts if each.start_time):
            assert self.members.setdefault(attempt.number, attempt.members) == attempt.members
            assert world.sizes.get(attempt.number, attempt.workers) == attempt.workers
        if status.attempts and state_of(status) is State.TRAINING:
            indexes = [each.number for each in world.job.members] + [each.index for each in status.newcomers]
            assert len(set(indexes)) == len(indexes)
        if machines := status.goodput and status.goodput.machines:
            # Without reports, a small attempt's lost steps may be written off against a large one's time.
            most = status.goodput.training_seconds + (not world.reachable) * status.goodput.lost_seconds
            assert 0 <= machines.training_seconds <= 4 * most + 0.1
        sizes = [each.workers for each in status.attempts if each.workers][-2:]
        SEEN.update(
            {"grew"} if sizes[1:] > sizes[:1] else {"shrank"} if sizes[1:] and sizes[1] < sizes[0] else ()
        )
        SEEN.update("presumed" for each in status.attempts if is_presumed(each))
        SEEN.update("ahead" for _ in world.ahead)
        SEEN.update("other leader" for slot in world.leaders.values() if slot.number)


@pytest.mark.parametrize("examples", [15, *repeats(200)])
def test_whatever_happens_to_an_elastic_job_in_whatever_order(examples):
    wanted = {"grew", "shrank", "other leader", "ahead", "presumed"}
    explore(ElasticLife, examples, has_seen_all=lambda: wanted <= SEEN)
