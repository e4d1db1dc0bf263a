"""Committing and choosing checkpoints."""

import json
import os
from dataclasses import replace

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import NOT_RESUMABLE
from keepstep_agent.checkpoints.backlog import Offer
from keepstep_agent.checkpoints.resume import Resumer, WarmStart
from keepstep_agent.storage.claims import Claim, check_claim, make_claim
from keepstep_agent.storage.errors import FatalError
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.transfer import commit, read_manifest
from tests.runs import Run, on_every_store


@on_every_store
def test_the_newest_committed_checkpoint_resumes(run):
    assert run.resume(1) == ""
    large = os.urandom(9 << 20)
    for step in (9, 10, 100):
        run.commit(1, step, large=large if step == 10 else b"", empty=b"")
    run.tamper(1, 100, "manifest.json", None)
    run.commit(1, 101, **{NOT_RESUMABLE: b""})
    assert run.resume(2) == "1:10"
    assert (run.restored / "large").read_bytes() == large


def test_all_workers_resume_from_the_leaders_choice_whatever_comes_later(run):
    run.resume(1)
    run.commit(1, 10)
    assert run.resume(2, leader=False) is None
    assert run.resume(2) == "1:10"
    run.commit(1, 20)
    assert run.resume(2, leader=False) == "1:10"
    assert run.resume(2) == "1:10"


def test_a_leftover_writer_can_neither_become_the_latest_nor_claim_again(run):
    run.resume(1)
    run.resume(3)
    run.commit(2, 5)
    run.commit(1, 500)
    assert run.resume(4) == "2:5"
    with pytest.raises(FatalError, match="taken over"):
        run.resume(2)


def test_nothing_is_overwritten(run):
    assert make_claim(run.store, Claim(1, "uid", 1, None))
    assert not make_claim(run.store, Claim(1, "other", 1, None))
    run.commit(1, 10)
    run.commit(1, 10, weights=b"other")
    assert run.resume(2) == "1:10"


def manifest_naming(path):
    files = [{"path": path, "size": 0, "sha256": ""}]
    return json.dumps(
        {"format": 1, "writer": 1, "step": 20, "time": 0, "resumable": True, "files": files}
    ).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("weights", b"1:2"),
        ("weights", b"1:21"),
        ("weights", None),
        ("manifest.json", b'{"format": 1, "wri'),
        ("manifest.json", manifest_naming("../escaped")),
        ("manifest.json", manifest_naming("/escaped")),
    ],
    ids=["truncated", "altered", "missing", "cut manifest", "relative escape", "absolute escape"],
)
def test_a_damaged_checkpoint_falls_back_but_never_to_step_zero(run, name, content):
    run.commit(1, 20)
    run.tamper(1, 20, name, content)
    with pytest.raises(FatalError, match="is sound"):
        run.resume(2)
    run.commit(1, 10)
    assert run.resume(2) == "1:10"
    assert run.point.damage[0].startswith("000001-000000000020: ")
    assert not (run.folder / "escaped").exists()


def test_a_newer_format_is_refused_instead_of_passed_over(run):
    run.commit(1, 10)
    run.tamper(1, 20, "manifest.json", b'{"format": 3}')
    with pytest.raises(FatalError, match="upgrade Keepstep"):
        run.resume(2)


def test_a_store_that_lost_the_jobs_checkpoints_is_no_fresh_start(run):
    with pytest.raises(FatalError, match="holds none"):
        run.resume(2, checkpointed=True)


def test_a_link_in_a_checkpoint_is_not_followed(run):
    (run.folder / "private").write_text("secret")
    source = run.folder / "source"
    source.mkdir()
    (source / "weights").symlink_to(run.folder / "private")
    (run.folder / "alias").symlink_to(source)
    for folder in (source, run.folder / "alias"):
        with pytest.raises(OSError, match=r"symbolic links|Not a directory"):
            commit(run.store, "linked", CheckpointId(1, 1), folder)
    assert read_manifest(run.store, "linked") is None


@on_every_store
def test_any_file_name_and_depth_comes_back(run):
    name = "mirror/a b/val=0.5+é%20&#?.h5"
    run.commit(1, 10, **{name: b"odd"})
    run.resume(1)
    assert (run.restored / name).read_bytes() == b"odd"


def test_a_job_whose_only_checkpoint_is_not_finite_may_start_again(run):
    run.resume(1)
    run.commit(1, 10, **{NOT_RESUMABLE: b""})
    assert run.resume(2, checkpointed=True) == ""


def test_a_new_job_continues_a_run_and_the_old_one_may_not_go_on(run):
    run.resume(1, job="old")
    run.commit(1, 10)
    assert run.resume(1, job="new") == "1:10"
    for going_on in (
        lambda: run.commit(1, 20, confirm=lambda: check_claim(run.store, CheckpointId(1, 20), "old")),
        lambda: run.resume(2, job="old"),
    ):
        with pytest.raises(FatalError, match=r"Job new-name .* has taken over") as refused:
            going_on()
        assert refused.value.refusal == "RunTakenOver"
    assert run.resume(2, job="new") == "1:10"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "base").mkdir()
    source = Run(Location(str(tmp_path / "base")), tmp_path / "base-pod")
    for step, loss in ((10, 1), (20, 2), (30, 3)):
        source.commit(1, step, loss)
    return source


@pytest.mark.parametrize(("wanted", "step"), [("Latest", 30), ("Best", 10), ("000001-000000000020", 20)])
def test_a_warm_start_is_pinned_until_the_job_has_a_checkpoint_of_its_own(run, source, wanted, step):
    def first_weights(attempt, **options):
        target = run.folder / f"warm-{attempt}-{len(options)}"
        own = run.resume(attempt, warm_start=WarmStart(source.store, wanted, target), **options)
        return own or f"source {(target / 'weights').read_text()}"

    assert first_weights(1) == f"source 1:{step}"
    source.commit(1, 40, loss=0)
    assert first_weights(1, leader=False) == first_weights(2) == f"source 1:{step}"
    run.commit(2, 5)
    assert first_weights(3) == "2:5"
    assert (source.store.children(""), source.steps()) == (["checkpoints"], [10, 20, 30, 40])


@pytest.mark.parametrize(
    ("wanted", "words"),
    [("000001-000000000099", "no checkpoint 000001-000000000099"), ("Latest", "000030: weights is missing")],
)
def test_a_warm_start_that_cannot_be_had_is_no_fresh_start(run, source, wanted, words):
    source.tamper(1, 30, "weights", None)
    with pytest.raises(FatalError, match=words) as refused:
        run.resume(1, warm_start=WarmStart(source.store, wanted, run.folder / "warm"))
    assert (refused.value.refusal, run.resume(1, leader=False)) == ("WarmStartFailed", None)


def offering(run, attempt, offer):
    """What the leader claims while its pod's last attempt still uploads."""
    resumer = Resumer(run.store, run.restored, "job", "uid", attempt, has_backlog=True, offer=offer)
    point = replace(resumer, take_offer=lambda _: True).resume(leader=True, checkpointed=False)
    return point and point.claim.resume


def test_an_attempt_that_is_ahead_of_the_store_admits_only_what_led_up_to_it(run):
    run.resume(1)
    assert offering(run, 2, Offer(CheckpointId(1, 20))) == CheckpointId(1, 20)
    for step in (10, 20):
        check_claim(run.store, CheckpointId(1, step), "uid")
    with pytest.raises(FatalError, match="Attempt 2 has taken over"):
        check_claim(run.store, CheckpointId(1, 21), "uid")
    run.commit(1, 10)
    assert run.resume(3) == "1:10"
    with pytest.raises(FatalError, match="Attempt 3 has taken over"):
        check_claim(run.store, CheckpointId(1, 20), "uid")


def test_a_late_upload_is_not_committed_once_the_next_writer_may_have_pruned_its_files(run):
    run.resume(1)
    offering(run, 2, Offer(CheckpointId(1, 20)))
    run.commit(2, 30)
    with pytest.raises(FatalError, match="Attempt 2 has taken over"):
        check_claim(run.store, CheckpointId(1, 19), "uid")


def test_an_offer_is_taken_as_soon_as_the_last_export_is_stored(run, tmp_path):
    run.resume(1)
    offer = Offer(CheckpointId(1, 20), model=CheckpointId(1, 2))
    assert offering(run, 2, offer) is None
    (model := tmp_path / "export").mkdir()
    commit(run.store, f"models/{offer.model}", offer.model, model)
    assert offering(run, 2, offer) == offer.id


def test_an_offer_is_not_taken_if_the_store_would_give_another_resume_point(run):
    run.resume(1)
    run.commit(1, 30)
    assert offering(run, 2, None) is None
    assert offering(run, 2, Offer(CheckpointId(1, 20))) is None
    assert offering(run, 2, Offer(CheckpointId(1, 40), best_step=35)) is None
    assert offering(run, 2, Offer(CheckpointId(1, 40), best_step=30)) == CheckpointId(1, 40)
    assert offering(run, 3, Offer(CheckpointId(1, 40))) is None
