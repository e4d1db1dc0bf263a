"""The planner under events in any order, a stale cache, and a crash after any write.

KEEPSTEP_TEST_SEED and KEEPSTEP_TEST_EXAMPLES explore further than the fixed default.
"""

import os
import random
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from keepstep.protocol.status import PREEMPTIONS, Cause
from keepstep_operator.manifests.naming import EVALUATOR
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.reasons import FREE
from keepstep_operator.planning.restart.attempts import is_presumed
from keepstep_operator.planning.restart.machine import ALLOWED, state_of
from tests.repeats import repeats
from tests.unit.operator.builders import START, job
from tests.unit.operator.simulation import LAST_STEP, Simulation

# What must have befallen an attempt for it to be blamed on each cause.
EXPLAINS = {
    "Evicted": {"evict"},
    "Deleted": {"force", "evict"},
    "NodeLost": {"cut"},
    "Error": {"crash", "kill", "oom"},  # a peer may die of it in the same second
    "Killed": {"kill", "oom"},  # if the kubelet is never heard
    "OOMKilled": {"oom"},
    "Hung": {"hang"},
}
# Seeds, since hypothesis would draw mostly short and tidy orders.
ORDERS = st.integers(0, 2**32)
STRATEGIES_SEEN = set()


class Life(RuleBasedStateMachine):
    simulation = Simulation

    @initialize(
        replicas=st.integers(1, 3),
        launcher=st.sampled_from(["Auto", "Auto", "None"]),
        others=st.sampled_from([{}, {"evaluator": {}}, {"chief": {}}]),
        limit=st.sampled_from([9, 0, 1]),
        reachable=st.sampled_from([True, True, False]),
        strategy=st.sampled_from(["Handover", "Handover", "InPlace", "Recreate", None]),
    )
    def create(self, replicas, launcher, others, limit, reachable, strategy):
        spec = {"launcher": launcher, "backoffLimit": limit, "restartStrategy": strategy or "Handover"}
        self.world = self.simulation(
            job(replicas, others=others, **spec), reachable=reachable, can_wait=bool(strategy)
        )
        self.ended, self.final, self.edits, self.ever_suspended = {}, None, 0, False

    @rule(fault=st.sampled_from(["evict", "force", "cut", "crash", "hang"]), order=ORDERS)
    def a_pod_suffers(self, fault, order):
        chance = random.Random(order)
        if machines := [each for each in self.world.machines.values() if not each.cut_at]:
            machine = chance.choice(machines)
            self.world.collect(machine) if machine.seen.terminal else self.world.befall(machine, fault)
        self.jostle(chance)

    @rule(what=st.sampled_from(["suspend", "scale", "room"]), order=ORDERS)
    def people_act(self, what, order):
        chance, world = random.Random(order), self.world
        if what == "room":
            world.room = chance.choice([1, 2, 99]) if world.room == 99 else 99
        elif what == "scale":
            self.edits += 1
            world.edit(lambda spec: self.scale(spec, chance))
        else:
            self.ever_suspended = True
            world.edit(lambda spec: setattr(spec, "suspend", not spec.suspend))
        self.jostle(chance)

    @rule(fault=st.sampled_from(["evict", "force", "cut", "crash", "hang"]), order=ORDERS)
    def a_pod_suffers_in_training(self, fault, order):
        self.leave_in_peace(
            lambda: self.final or any(self.world.trains(each) for each in self.world.scripts())
        )
        self.a_pod_suffers(fault, order)

    @rule(order=ORDERS)
    def a_pod_is_evicted_and_the_operator_is_quick(self, order):
        world, chance = self.world, random.Random(order)
        self.leave_in_peace(lambda: self.final or any(each.script.last_step_time for each in world.scripts()))
        if scripts := world.scripts():
            world.befall(chance.choice(scripts), "evict")
        for _ in range(chance.randrange(8)):
            world.catch_up()
            world.poll()
            world.reconcile()
            for machine in list(world.machines.values()):
                world.advance(machine)
            self.status_is_true()

    @rule(order=ORDERS)
    def the_operator_is_replaced(self, order):
        self.world.restart_operator()
        self.jostle(random.Random(order))

    def scale(self, spec, chance):
        spec.roles.worker.replicas = chance.randint(1, 3)

    def jostle(self, chance):
        """Everyone acts in any order, and some far more slowly than others."""
        world = self.world

        def advance():
            for machine in chance.sample(list(world.machines.values()), min(1, len(world.machines))):
                world.advance(machine)

        def reconcile():
            world.catch_up(chance.choice([None, None, 0, 1, 2]))
            world.reconcile(writes=chance.choice([None] * 8 + [0, 1, 2, 3]))

        actors = [advance, reconcile, world.poll, world.tick]
        weights = [chance.choice([1, 8]), chance.choice([0, 2, 8, 8]), 1, chance.choice([0, 1])]
        for act in chance.choices(actors, weights, k=chance.randrange(30)):
            act()
            self.status_is_true()

    def leave_in_peace(self, until):
        world = self.world
        world.room = 99
        if world.job.spec.suspend:
            world.edit(lambda spec: setattr(spec, "suspend", False))
        for _ in range(200):
            self.decision = world.calm_tick()
            self.status_is_true()
            if until():
                return
        raise AssertionError(world.job.status)

    @invariant()
    def status_is_true(self):
        world, status = self.world, self.world.job.status
        if status.phase == "Succeeded":
            assert status.attempt in world.trained_out
            assert world.stored == LAST_STEP == status.checkpoint.step
        if status.phase == "Failed":
            assert status.spent > world.job.spec.backoff_limit
        if status.phase == "Suspended":
            assert not any(each.is_alive for each in world.scripts())
        if self.final or status.phase in ("Succeeded", "Failed"):
            self.final = self.final or (status.phase, status.attempt)
            assert (status.phase, status.attempt) == self.final, "finished stays finished"
        self.every_restart_is_explained_and_counted_once(status)
        self.the_ledger_adds_up(status)
        assert set(pairwise(world.states)) <= ALLOWED
        assert world.states[-1:] == ([state_of(status)] if status.attempts else [])
        STRATEGIES_SEEN.update(each.strategy for each in status.attempts)

    def every_restart_is_explained_and_counted_once(self, status):
        presumed = sum(map(is_presumed, status.attempts))
        for attempt in (each for each in status.attempts if each.cause and not is_presumed(each)):
            assert self.ended.setdefault(attempt.number, attempt.cause) == attempt.cause
            befell = set(self.world.befell.get(attempt.number, []))
            befell |= {"cut"} if attempt.pod in self.world.cut else set()
            if attempt.cause not in FREE - PREEMPTIONS:
                assert befell & EXPLAINS.get(attempt.cause, set()), (attempt, befell)
        causes = list(self.ended.values())
        assert status.failures == sum(cause not in FREE for cause in causes)
        assert status.preemptions == sum(cause in PREEMPTIONS for cause in causes)
        assert causes.count(Cause.SPEC_CHANGED) <= self.edits
        assert len(causes) + presumed == max(0, status.attempt - (status.phase != "Failed"))
        assert status.restarts == sum(status.restarts_by_cause.values())

    def the_ledger_adds_up(self, status):
        if ledger := status.goodput:
            seconds, age = ledger.totals(ledger.as_of).values(), (ledger.as_of - START).total_seconds()
            assert min(seconds) >= 0
            assert sum(seconds) <= age + 0.1
            assert self.ever_suspended or self.final or sum(seconds) == pytest.approx(age, abs=0.1)

    def teardown(self):
        """Left in peace, the job ends, frees its machines, and falls silent."""

        def at_rest():
            pods = [each.seen for each in self.world.machines.values() if not each.cut_at]
            current = [
                pod.terminal and (pod.attempt == self.final[1] or pod.name in self.world.job.status.kept_pods)
                for pod in pods
                if self.final and pod.slot != EVALUATOR
            ]
            return (
                self.final
                and self.decision == Decision()
                and all(current)
                and all(pod.terminal for pod in pods)
            )

        if hasattr(self, "world"):
            self.leave_in_peace(at_rest)


def explore(life, examples, *, has_seen_all):
    """So many lives, and more until all that the test is about has happened in one."""
    first = int(os.environ.get("KEEPSTEP_TEST_SEED", 0))
    options = settings(
        max_examples=int(os.environ.get("KEEPSTEP_TEST_EXAMPLES", examples)),
        stateful_step_count=8,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # a smaller seed is no simpler, and looking for one takes minutes
        suppress_health_check=list(HealthCheck),
    )
    for chosen in range(first, first + 20):
        run_state_machine_as_test(seed(chosen)(life), settings=options)
        if has_seen_all():
            break
    assert has_seen_all()


@pytest.mark.parametrize("examples", [15, *repeats(200)])
def test_whatever_happens_in_whatever_order(examples):
    explore(Life, examples, has_seen_all=lambda: {"Handover", "InPlace", "Recreate"} <= STRATEGIES_SEEN)
