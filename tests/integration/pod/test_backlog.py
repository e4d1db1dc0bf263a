"""An elastic attempt that begins while the last one's checkpoint is still being uploaded."""

import pytest

from keepstep.protocol.records import Report
from keepstep_agent.storage import open_store
from keepstep_agent.storage.catalog import Catalog
from keepstep_agent.storage.transfer import read_manifest
from tests.waiting import eventually

# Saves as the library does with shards: ten times its attempt's number when it is stopped.
SCRIPT = """
import shutil
if os.environ.get("KEEPSTEP_STANDBY"):
    folder.waiting.touch()
    wait_for("released")
while folder.report().resumed_step is None: pause()
def stop(*_):
    step = 10 * folder.attempt
    (folder.offer / str(step)).mkdir()
    (folder.offer / str(step) / "weights").write_text(str(step))
    if folder.attempt == 1:
        %s
    save(step); tell("Stopped"); os._exit(75)
def tell(activity): write_record(folder.progress, Progress(activity=activity, can_wait=True))
signal.signal(signal.SIGTERM, stop)
tell("Training")
wait_for("end"); tell("Exited")
"""
ELASTIC = {"default_shards": 2, "may_stay": True}
FIRST = "000001-000000000010"


@pytest.fixture
def stalled(new_pod, proxied, proxy):
    """Pods whose second attempt has been told to start, though the first one's upload stands still."""

    def start(workers=1, at_the_stop="pass"):
        proxy.spoil("stall", "PUT", "/weights")
        addresses = [f"127.0.0.1:{each + 1}" for each in range(workers)]
        pods = [
            new_pod(proxied, 1, index=each, workers=addresses, action="Prepare") for each in range(workers)
        ]
        for pod in pods:
            pod.assign("Start", **ELASTIC)
            pod.launch_code(SCRIPT % at_the_stop)
        for pod in pods:
            pod.reach("Training")
        for pod in pods:
            assert stop(pod).offered_step == 10
        eventually(lambda: proxy.spoiled)
        for pod in pods:
            pod.attempt = 2
            pod.assign("Start", **ELASTIC)
        return pods

    return start


def until(pod, holds):
    return eventually(lambda: holds(report := Report.from_json(pod.get("/status"))) and report)


def stop(pod):
    pod.assign("Stop", successor=pod.attempt + 1, **ELASTIC)
    return until(pod, lambda report: report.attempt == pod.attempt and report.outcome)


def trains(pod):
    return until(pod, lambda report: report.attempt == pod.attempt and report.activity == "Training")


def stored(location):
    return list(map(str, Catalog(open_store(location)).read().checkpoints))


def test_it_trains_from_the_leaders_copy_and_ends_only_once_that_is_stored(stalled, location, proxy):
    pods = stalled(2)
    assert [(each.resumed_step, each.checkpoint) for each in map(trains, pods)] == [(10, None)] * 2
    assert (pods[0].current.restored / "weights").read_text() == "10"
    for pod in pods:
        (pod.current.path / "end").touch()
        assert not until(pod, lambda report: report.outcome == "Finished").stored
    assert (stored(location), pods[0].launcher.poll()) == ([], None)

    proxy.heal()
    assert [(code, report.checkpoint) for code, report in (pod.ended() for pod in pods)] == [(0, FIRST)] * 2
    assert (stored(location), len(proxy.spoiled)) == ([FIRST], 1)
    eventually(lambda: not pods[0].folder.path.exists())


def test_an_agent_that_crashes_takes_the_upload_up_again_and_says_how_it_fares(stalled, location, proxy):
    (pod,) = stalled()
    trains(pod)
    pod.agent.kill()
    pod.agent.wait()
    proxy.spoil("403", "PUT", "/weights")
    pod.start_agent()
    until(pod, lambda report: "AccessDenied" in (report.storage_error or ""))
    proxy.heal()
    report = until(pod, lambda report: report.checkpoint and not report.storage_error)
    assert (report.checkpoint, stored(location)) == (FIRST, [FIRST])


def test_the_store_lags_by_one_attempt_at_most(stalled, location, proxy):
    (pod,) = stalled()
    trains(pod)
    assert stop(pod).offered_step is None
    proxy.heal()
    until(pod, lambda report: report.stored)
    assert stored(location) == [FIRST, "000002-000000000020"]


def test_if_it_is_lost_with_its_pod_the_next_attempt_goes_back_to_the_store(stalled, new_pod, proxied):
    (pod,) = stalled()
    trains(pod)
    pod.agent.kill()
    assert until(new_pod(proxied, 3), lambda report: report.resumed_step is not None).resumed_step == 0


def test_it_waits_for_a_best_checkpoint_since_later_ones_take_that_for_stored(stalled, location, proxy):
    (pod,) = stalled(at_the_stop="save(5, loss=1)")
    asked = len(proxy.received)
    eventually(lambda: len(proxy.received) > asked + 10)
    assert until(pod, lambda report: report.attempt == 2).resumed_step is None
    proxy.heal()
    assert (trains(pod).resumed_step, stored(location)) == (10, ["000001-000000000005", FIRST])


@pytest.mark.parametrize("kept_in", ["models", "backup_models"])
def test_it_waits_for_an_export_since_a_newcomer_has_no_copy(stalled, location, proxy, kept_in):
    export = f"(model := folder.{kept_in} / '.draft').mkdir(parents=True); (model / 'weights').touch(); "
    (pod,) = stalled(at_the_stop=export + "model.rename(model.with_name('1'))")
    asked = len(proxy.received)
    eventually(lambda: len(proxy.received) > asked + 10)
    assert until(pod, lambda report: report.attempt == 2).resumed_step is None
    proxy.heal()
    assert trains(pod).resumed_step == 10
    assert read_manifest(open_store(location), "models/000001-000000000001")
