"""When a worker that has had notice, or has heard of one, asks to stop."""

import ctypes
from types import SimpleNamespace

import pytest

from keepstep._core.cluster import standby, stop_votes
from keepstep._core.cluster.stop_votes import Handover, Vote, must_stop
from keepstep.protocol.folder import AttemptFolder, write_record
from keepstep.protocol.records import Assignment, Notice

GO_ON, STOP, LEAVE, SOON = Vote


@pytest.fixture
def pod(tmp_path, monkeypatch):
    folder = AttemptFolder(tmp_path, 1)
    folder.path.mkdir(parents=True)
    folder.now = 100.0
    monkeypatch.setattr(
        stop_votes, "time", SimpleNamespace(monotonic=lambda: folder.now, time=lambda: folder.now)
    )
    monkeypatch.setenv("KEEPSTEP_ASSIGNMENT_FILE", str(tmp_path / "assignment"))
    monkeypatch.setenv("KEEPSTEP_POD_DIR", str(tmp_path))
    return folder


@pytest.mark.parametrize(
    ("heard", "only_leader", "stops"),
    [
        ([GO_ON, SOON], False, False),
        ([SOON, GO_ON], False, False),
        ([GO_ON, SOON], True, False),
        ([SOON, GO_ON], True, True),
        ([SOON, SOON], False, True),
        ([STOP, SOON], False, True),
        ([GO_ON, LEAVE], False, True),
    ],
)
def test_training_goes_on_only_while_a_pod_that_stays_can_save(heard, only_leader, stops):
    assert must_stop(heard, only_leader_can_save=only_leader) == stops


def test_the_saver_is_a_pod_that_stays_or_else_the_last_to_have_had_notice(pod):
    handover = Handover(pod)
    for heard in ([SOON, LEAVE, GO_ON], [SOON, LEAVE, SOON]):
        handover.hear(heard, 0)
        assert handover.saver == 2


@pytest.mark.parametrize(("step_seconds", "last_step_ends"), [(1, 123), (5, 115)])
def test_slow_steps_stop_sooner_before_the_grace_period_ends(pod, step_seconds, last_step_ends):
    write_record(pod.notice, Notice(stop_by=125))
    handover = Handover(pod)
    while handover.vote() == SOON:
        pod.now += step_seconds
    assert pod.now + step_seconds == last_step_ends


@pytest.mark.parametrize(("rank", "successor", "vote"), [(0, 2, GO_ON), (0, None, STOP), (1, None, GO_ON)])
def test_a_notice_that_the_operator_does_not_answer_stops_training(pod, rank, successor, vote):
    write_record(pod.pod_dir / "assignment", Assignment(1, "Start", successor=successor))
    handover = Handover(pod)
    assert [handover.hear(each, rank) for each in ([0, 0, 0], [0, 0, 3], [0, 0, 3])] == [False, True, False]
    assert handover.vote() == GO_ON
    pod.now += 1.5
    assert handover.vote() == vote


@pytest.mark.parametrize(("contexts", "holds"), [([], False), ([0, 0], False), ([0, 1], True)])
def test_a_cuda_context_shows_through_a_stand_in_driver(monkeypatch, contexts, holds):
    def answer(reference, value):
        reference._obj.value = value
        return 0

    driver = SimpleNamespace(
        cuDeviceGetCount=lambda count: answer(count, len(contexts)),
        cuDevicePrimaryCtxGetState=lambda device, _, active: answer(active, contexts[device]),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: driver)
    assert standby.holds_a_gpu() == holds


@pytest.mark.parametrize(
    ("votes", "saver"),
    [([Vote.GO_ON, Vote.LEAVE], 0), ([Vote.LEAVE, Vote.LEAVE, Vote.STOP], 2), ([Vote.LEAVE, Vote.LEAVE], 0)],
)
def test_the_first_worker_that_stays_saves(votes, saver):
    (handover := Handover(None)).hear(votes, 0)
    assert handover.saver == saver
