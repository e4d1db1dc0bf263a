"""The cache, the queue, and what is accepted from a pod."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from keepstep_operator.planning.pods import read_pod
from keepstep_operator.planning.reports import parse_report
from keepstep_operator.resource import crd
from keepstep_operator.runtime.cache import Cache
from keepstep_operator.runtime.queue import WorkQueue
from tests.unit.operator.builders import World, job

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("path", ["crds/trainingjobs.yaml", "charts/keepstep/files/trainingjobs.yaml"])
def test_the_crd_matches_the_models(path):
    assert (ROOT / path).read_text() == crd.render(), "run `make crds`"


def test_the_cache_ignores_a_job_older_than_its_own_write():
    cache, newer, older = Cache(lambda _: None), job(), job()
    newer.metadata.resource_version, older.metadata.resource_version = "10", "9"
    cache.put_job(newer)
    cache.put_job(older)
    assert cache.observe(newer.metadata.uid).job is newer


def test_a_pod_deleted_during_a_gap_in_the_watch_is_seen_as_gone_once():
    world, woken = World().start(), []
    uid, (kept, deleted) = world.job.metadata.uid, map(read_pod, world.pods.values())
    cache = Cache(woken.append)
    cache.put_job(world.job)
    cache.replace_pods([kept, deleted])
    woken.clear()
    cache.replace_pods([kept])
    assert (woken, cache.observe(uid).pods) == ([uid], [kept, replace(deleted, gone=True)])
    cache.forget_gone(cache.observe(uid).pods)
    assert cache.observe(uid).pods == [kept]


def test_a_foreign_pod_with_our_label_is_ignored():
    assert read_pod({"metadata": {"labels": {"keepstep.dev/job": "demo"}}, "spec": {}}) is None


def test_the_queue_never_hands_one_job_to_two_workers():
    async def scenario():
        queue, order = WorkQueue(), []
        for key in "aab":
            queue.add(key)
        async with queue.take() as first:
            queue.add(first)
            queue.add("c")
            for _ in range(2):
                async with queue.take() as key:
                    order.append(key)
        queue.add_after("d", 0.01)
        for _ in range(2):
            async with queue.take() as key:
                order.append(key)
        return [first, *order]

    assert asyncio.run(asyncio.wait_for(scenario(), 10)) == list("abcad")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>",
        "[]",
        '{"step": "many"}',
        '{"step": -1}',
        '{"ended_at": 1e300}',
        '{"ended_at": NaN}',
        '{"metrics": {"a": []}}',
        "[" * 10000,
        " " * 20000 + "{}",
    ],
    ids=range(10),
)
def test_rubbish_is_no_report(text):
    assert parse_report(text) is None


def test_a_report_is_cut_to_size_and_may_have_newer_fields():
    metrics = ",".join(f'"m{number}": "{"9" * 99}"' for number in range(50))
    report = parse_report(f'{{"step": 3, "from_the_future": 1, "metrics": {{{metrics}}}}}')
    assert (report.step, len(report.metrics), len(report.metrics["m0"])) == (3, 12, 32)
