"""The operator dies at each write of a resize, or is away while the room changes."""

import pytest

from tests.unit.operator.builders import job
from tests.unit.operator.simulation import LAST_STEP, Simulation


def leader_of(world):
    return world.machines[world.job.status.kept_pods[0]]


def room_appears(world):
    world.room = 3


def the_leader_is_evicted(world):
    world.room = 1
    world.befall(leader_of(world), "evict")


def the_leader_is_evicted_as_room_appears(world):
    room_appears(world)
    world.befall(leader_of(world), "evict")


def it_is_scaled_down(world):
    world.edit(lambda spec: setattr(spec.roles.worker, "replicas", 1))


CHANGES = [
    (room_appears, 3),
    (the_leader_is_evicted, 1),
    (the_leader_is_evicted_as_room_appears, 3),
    (it_is_scaled_down, 1),
]


def training():
    """Two of three workers, with steps that are not saved."""
    world = Simulation(job(3, role={"minReplicas": 1}, backoffLimit=0), reachable=True, can_wait=True)
    world.room = 2
    while not any(each.script.step for each in world.scripts()):
        world.calm_tick()
    assert (world.job.status.workers, world.stored) == (2, 0)
    return world


def work(world, writes):
    """Returns the size after each pass. `writes` says after how many the operator dies in each."""
    sizes = []
    for _ in range(100):
        for _ in range(8):
            for machine in list(world.machines.values()):
                world.advance(machine)
            world.catch_up()
            world.poll()
            world.reconcile(writes=next(writes, None))
            sizes.append(world.job.status.workers)
        if world.job.status.is_over:
            break
        world.tick()
    return sizes


def check(world, size):
    """The simulation itself refuses a second leader, and a worker that starts twice in an attempt."""
    status = world.job.status
    assert (status.phase, status.failures, world.stored) == ("Succeeded", 0, LAST_STEP)
    started = [each for each in status.attempts if each.start_time]
    assert {each.number: each.workers for each in started} == world.sizes
    assert (started[-1].workers, sum(each.lost_steps or 0 for each in started)) == (size, 0)
    assert status.restarts == len(started) - 1


@pytest.mark.parametrize(("change", "size"), CHANGES)
def test_the_operator_dies_after_each_write_of_a_resize(change, size):
    change(world := training())
    work(world, iter([1] * 800))
    check(world, size)


@pytest.mark.slow
@pytest.mark.parametrize(("change", "size"), CHANGES)
def test_the_operator_dies_once_at_any_write_of_a_resize(change, size):
    change(world := training())
    passes = work(world, iter([])).index(size) + 2
    for before in range(passes):
        for writes in range(5):
            change(world := training())
            work(world, iter([None] * before + [writes]))
            check(world, size)


@pytest.mark.parametrize(("change", "size"), CHANGES)
def test_the_operator_is_away_until_a_notice_has_run_out(change, size):
    change(world := training())
    for _ in range(5):
        world.tick()
    world.restart_operator()
    work(world, iter([]))
    check(world, size)
