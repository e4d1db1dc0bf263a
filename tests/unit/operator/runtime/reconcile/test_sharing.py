"""How jobs share the workers and the API server."""

import asyncio
from dataclasses import replace

import pytest

from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.runtime.reconcile.apply import UnseenPods
from keepstep_operator.runtime.reconcile.queue import (
    SHARED_REQUESTS,
    WORKERS,
    RequestBudget,
    TurnOverError,
    WorkQueue,
)
from tests.unit.operator.builders import World


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario, 10))


async def work_until(queue, handle, done, write_seconds=lambda: 0):
    working = asyncio.create_task(queue.work_off(handle, write_seconds))
    await done.wait()
    working.cancel()


def test_the_queue_never_hands_one_job_to_two_workers():
    queue, order, others_done, done = WorkQueue(), [], asyncio.Event(), asyncio.Event()

    async def handle(key):
        order.append(key)
        if order == ["a"]:
            queue.add("a")
            queue.add_after("c", 0.01)
            await others_done.wait()
        elif key != "b":
            (others_done if key == "c" else done).set()

    for key in "aab":
        queue.add(key)
    run(work_until(queue, handle, done))
    assert order == list("abca")


def test_passes_that_hang_do_not_use_up_the_workers():
    queue, done = WorkQueue(), asyncio.Event()

    async def handle(key):
        done.set() if key == "sound" else await asyncio.Future()

    for key in [*range(WORKERS), "sound"]:
        queue.add(key)
    run(work_until(queue, handle, done))


def test_no_more_passes_begin_for_as_long_as_the_server_is_slow_for_all(monkeypatch):
    monkeypatch.setattr("keepstep_operator.runtime.reconcile.queue.SLOW_PASS_SECONDS", 0)
    queue, done, begun, seen = WorkQueue(), asyncio.Event(), [], []

    async def handle(key):
        begun.append(key)
        done.set() if key == "sound" else await asyncio.Future()

    def write_seconds():
        seen.append(len(begun))
        return 60 * (len(seen) <= 5 * WORKERS)

    for key in [*range(WORKERS), "sound"]:
        queue.add(key)
    run(work_until(queue, handle, done, write_seconds))
    assert seen[5 * WORKERS] == WORKERS


def test_a_job_may_send_a_request_while_others_hold_the_whole_budget():
    async def scenario():
        budget, begun, full = RequestBudget(), [], asyncio.Event()

        async def hang():
            begun.append(None)
            if len(begun) == 10 + SHARED_REQUESTS:
                full.set()
            await asyncio.Future()

        hogs = [asyncio.create_task(budget.run(hang() for _ in range(1000))) for _ in range(10)]
        await full.wait()
        await budget.run(asyncio.sleep(0) for _ in range(3))
        return len(begun) - len(hogs)

    assert run(scenario()) == SHARED_REQUESTS


def test_a_turn_ends_with_requests_left_and_an_error_spares_the_others():
    made = []

    async def request(number):
        made.append(number)
        if number == 0:
            raise KeyError

    with pytest.raises(TurnOverError):
        run(RequestBudget(turn_seconds=0).run(map(request, range(1, 100))))
    assert len(made) < 10
    with pytest.raises(KeyError):
        run(RequestBudget().run(map(request, range(100))))
    assert made[-1] == 99


def test_a_created_pod_is_asked_for_again_only_once_it_was_seen_or_is_overdue():
    seen = World().start().observe()
    uid, unseen = seen.job.metadata.uid, Observed(seen.job)
    first, second = ({"metadata": {"name": pod.name}} for pod in seen.pods)
    both = Decision(create=[first, second], service={})

    async def scenario():
        pods = UnseenPods(trust_seconds=0.01)
        pods.add("a namesake", second["metadata"]["name"])
        pods.add(uid, first["metadata"]["name"])
        assert pods.leave_out(both, unseen) == replace(both, create=[second])
        pods.add(uid, second["metadata"]["name"])
        assert pods.leave_out(both, unseen) == Decision()
        pods.leave_out(Decision(), replace(seen, pods=seen.pods[:1]))
        assert pods.leave_out(both, unseen) == replace(both, create=[first])
        while pods.leave_out(both, unseen) != both:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    run(scenario())
