"""A pod whose store is slow, refuses, or has gone to another job."""

import itertools
from dataclasses import replace

import pytest

from keepstep.protocol.folder import read_record, saved_checkpoints
from keepstep.protocol.records import StoreState
from keepstep_agent.storage import open_store
from keepstep_agent.storage.buckets import retries
from tests.integration.pod.pod import variables_for
from tests.repeats import repeats
from tests.waiting import eventually


def waiting(pod):
    return [int(each.name) for each in saved_checkpoints(pod.folder.outbox)]


def test_a_stalled_upload_neither_blocks_the_script_nor_fills_the_pod(new_pod, proxied, proxy):
    proxy.spoil("stall", "PUT", "/checkpoints/")
    code = 'save(1); wait_for("go")\nfor step in range(2, 50): save(step)\nannounce("Exited")'
    pod = new_pod(proxied).launch_code(code)
    eventually(lambda: proxy.spoiled)
    (pod.folder.path / "go").touch()
    pod.reach("Exited")
    eventually(lambda: waiting(pod) == [1, 49], seconds=10)
    eventually(lambda: 'training_namespace="ns"} 47.0' in pod.get("/metrics"))
    assert pod.launcher.poll() is None
    proxy.heal()
    code, report = pod.ended()
    assert (code, report.checkpoint, report.skipped) == (0, "000001-000000000049", 47)


def test_a_restart_does_not_wait_for_a_stopped_scripts_log(new_pod, proxied, proxy):
    proxy.spoil("stall", "PUT", "/logs/")
    pod = new_pod(proxied).launch_code('announce("Training"); wait_for("ever")')
    pod.reach("Training")
    pod.assign("Stop", grace_seconds=0)
    pod.launcher.wait(timeout=20)
    assert eventually(lambda: proxy.spoiled) == ["stall"]


@pytest.mark.parametrize(("fault", "words"), [("403", "AccessDenied"), *repeats(("507", "StorageFull"))])
def test_a_refused_last_save_is_named_and_measured_until_it_is_stored(new_pod, proxied, proxy, fault, words):
    def error_metric():
        (line,) = (
            each for each in pod.get("/metrics").splitlines() if each.startswith("keepstep_storage_error")
        )
        return line.split()[-1]

    proxy.spoil(fault, "PUT", "manifest.json")
    pod = new_pod(proxied).launch_code("save(1)")
    assert words in eventually(lambda: pod.folder.report().storage_error)
    assert (error_metric(), pod.launcher.poll()) == ("1.0", None)
    eventually(lambda: len(proxy.spoiled) > 1)
    assert read_record(pod.folder.store_state, StoreState).moved_bytes == 1
    proxy.heal()
    assert (pod.ended()[0], error_metric()) == (0, "0.0")


def test_an_upload_that_is_cut_off_falls_back_and_its_files_go(new_pod, proxied, proxy, location):
    proxy.spoil("reset", "PUT", "000000000100/manifest.json")
    first = new_pod(proxied).launch_code("for step in (9, 10, 100): commit(step)")
    eventually(lambda: proxy.spoiled)
    for process in first.processes:
        process.terminate() if process is first.launcher else process.kill()
    second = new_pod(location, env={"KEEPSTEP_KEEP_LAST": "2"}).launch_code('commit(20); announce("Exited")')
    assert second.ended()[1].resumed_step == 10
    assert open_store(location).children("checkpoints") == ["000001-000000000010", "000002-000000000020"]


@pytest.mark.parametrize("where", ["", "/checkpoints/"], ids=["from the start", "later"])
def test_a_key_that_may_not_delete_costs_one_warning(new_pod, proxied, proxy, capfd, where):
    proxy.spoil("403", "DELETE", where)
    code, report = (
        new_pod(proxied, env={"KEEPSTEP_KEEP_LAST": "1"})
        .launch_code("commit(1); commit(2); commit(3)")
        .ended()
    )
    assert (code, report.storage_error) == (0, None)
    assert ("piling up" in report.warning, capfd.readouterr().err.count("piling up")) == (True, 1)


def test_an_outage_while_pruning_does_not_silence_a_later_refusal(new_pod, proxied, proxy):
    faults = itertools.chain(["503"] * (len(retries.SHORT_PAUSES) + 1), itertools.repeat("403"))
    proxy.fault = lambda method, path: next(faults) if method == "DELETE" and "manifest" in path else None
    pod = new_pod(proxied, env={"KEEPSTEP_KEEP_LAST": "1"}).launch_code("commit(1); commit(2); commit(3)")
    code, report = pod.ended()
    assert (code, report.warning.endswith("The job needs the right to delete.")) == (0, True)


def test_a_store_that_cannot_refuse_to_overwrite_is_refused_before_the_script_runs(new_pod, proxied, proxy):
    proxy.spoil("501", "PUT")
    code, report = new_pod(proxied).launch_code('announce("Training")').ended()
    assert (code, report.refusal, report.activity) == (1, "StorageUnsafe", None)
    assert f"{proxied.url} cannot refuse to overwrite" in report.storage_error


def test_a_damaged_checkpoint_is_passed_over_with_a_warning(new_pod, on_volume):
    new_pod().launch_code("commit(1); commit(2)").ended()
    open_store(on_volume).remove("checkpoints/000001-000000000002/weights")
    _, report = new_pod().launch_code('announce("Exited")').ended()
    assert (report.resumed_step, "000002: weights is missing" in report.warning) == (1, True)


def test_a_job_whose_run_is_taken_over_stops_and_says_by_whom(new_pod):
    old = new_pod().launch_code('commit(1); announce("Training"); wait_for("go"); save(2); wait_for("never")')
    old.reach("Training")
    other = {"KEEPSTEP_JOB_UID": "other-uid", "KEEPSTEP_JOB_NAME": "other"}
    assert new_pod(attempt=1, env=other).launch_code('announce("Exited")').ended()[1].resumed_step == 1
    (old.folder.path / "go").touch()
    code, report = old.ended()
    assert (bool(code), report.outcome, report.refusal) == (True, "Failed", "RunTakenOver")
    assert "Job other (UID other-uid) has taken over" in report.log_tail


@pytest.mark.parametrize(
    ("typo", "words"), [("{}-typo", "{}: there is no checkpoint"), ("s3://typo/run", "NoSuchBucket")]
)
def test_a_mistyped_warm_start_fails_before_the_script_runs(new_pod, location, typo, words):
    url = typo.format(location.url)
    source = variables_for(replace(location, url=url), "SOURCE_")
    code, report = new_pod(location, env=source).launch_code('announce("Training")').ended()
    assert (code, report.refusal, report.activity) == (1, "WarmStartFailed", None)
    assert words.format(url) in report.storage_error


def test_a_job_without_storage_runs(new_pod):
    code, report = new_pod(store=None).launch_code("commit(1)").ended()
    assert (code, report.checkpoint) == (0, None)
