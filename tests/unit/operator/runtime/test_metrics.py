"""Which series the operator exports for a job."""

import json
import re

import pytest

from keepstep.protocol.status import Cause
from keepstep_client import assets
from keepstep_operator.runtime.metrics import JobCollector
from keepstep_operator.runtime.watches.cache import Cache
from tests.unit.operator.builders import World, job
from tests.unit.operator.elastic_world import ElasticWorld


def samples(world):
    cache = Cache(lambda _: None)
    cache.put_job(world.job)
    cache.replace_pods([])
    return [sample for family in JobCollector(cache.jobs_in_view).collect() for sample in family.samples]


def restarts(world):
    return {each.labels["cause"]: each.value for each in samples(world) if "restarts" in each.name}


def finish(world):
    for name in list(world.pods):
        world.exit(name, 0, "Finished")
    world.step()
    assert world.status.phase == "Succeeded"


def test_a_running_job_has_a_zero_for_every_cause():
    assert restarts(World().start()) == dict.fromkeys(Cause, 0)


@pytest.mark.parametrize(
    ("counted", "exported"),
    [({}, {"Evicted": 0}), ({"Error": 2}, {"Evicted": 0, "Error": 2}), ({"Evicted": 3}, {"Evicted": 3})],
)
def test_a_finished_job_keeps_its_counts_and_one_zero(counted, exported):
    world = World().start()
    world.status.restarts_by_cause = counted
    finish(world)
    assert restarts(world) == exported
    assert len(samples(world)) <= 7 + len(exported)


def test_a_suspended_job_gets_its_zeros_back_before_it_runs():
    world = World(job(suspend=True))
    world.step()
    assert restarts(world) == {"Evicted": 0}
    world.edit(suspend=False)
    assert restarts(world) == dict.fromkeys(Cause, 0)


def test_the_dashboard_asks_for_the_series_that_an_elastic_job_has():
    board = json.loads(assets.path("charts/keepstep/files/dashboard.json").read_text())
    exported = samples(ElasticWorld(4, 2).train_on(0, 1, 2))

    def shown(title):
        ((target,),) = (each["targets"] for each in board["panels"] if each["title"] == title)
        by, name, selector = re.fullmatch(r"max by \((\w+)\) \((\w+){(.*)}\)", target["expr"]).groups()
        labels = re.findall(r'(\w+)="(.*?)"', selector.replace("$namespace", "ns").replace("$job", "demo"))
        series = (each for each in exported if each.name == name and set(labels) <= each.labels.items())
        return {each.labels[by]: each.value for each in series}

    assert shown("Workers") == {"training": 3, "wanted": 4, "minimum": 2}
    assert shown("Machine time").keys() == {"wanted", "held", "training"}
