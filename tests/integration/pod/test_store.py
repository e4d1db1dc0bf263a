"""Committing and choosing checkpoints, against a real MinIO."""

import io
import json
import os
from dataclasses import replace

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import NOT_RESUMABLE
from keepstep_agent.resume import resume
from keepstep_agent.storage.claims import Claim, make_claim
from keepstep_agent.storage.errors import FatalError, StoreError
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import commit, read_manifest


class Run:
    def __init__(self, config, bucket, folder):
        self.store, self.folder = Store(config), folder
        self.bucket, self.client = bucket
        self.restored = folder / "restored"

    def commit(self, writer, step, **files):
        source = self.folder / f"source-{writer}-{step}"
        source.mkdir(exist_ok=True)
        for name, content in {"weights": f"{writer}:{step}".encode(), **files}.items():
            (source / name).write_bytes(content)
        commit(self.store, CheckpointId(writer, step).folder, CheckpointId(writer, step), source)

    def resume(self, attempt, leader=True, checkpointed=False):
        """What was restored: None for not yet, "" for a fresh start."""
        point = resume(
            self.store,
            self.restored,
            job_uid="uid",
            attempt=attempt,
            leader=leader,
            checkpointed=checkpointed,
        )
        return point and ((self.restored / "weights").read_text() if point.manifest else "")

    def tamper(self, writer, step, name, content):
        key = f"run/{CheckpointId(writer, step).folder}/{name}"
        if content is None:
            self.client.remove_object(self.bucket, key)
        else:
            self.client.put_object(self.bucket, key, io.BytesIO(content), len(content))


@pytest.fixture
def run(store_config, bucket, tmp_path):
    return Run(store_config, bucket, tmp_path)


def test_the_newest_committed_checkpoint_resumes(run):
    assert run.resume(1) == ""
    large = os.urandom(20 << 20)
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
    assert not (run.folder / "escaped").exists()


def test_a_newer_format_is_refused_instead_of_passed_over(run):
    run.commit(1, 10)
    run.tamper(1, 20, "manifest.json", b'{"format": 2}')
    with pytest.raises(FatalError, match="upgrade Keepstep"):
        run.resume(2)


def test_a_store_that_lost_the_jobs_checkpoints_is_no_fresh_start(run):
    with pytest.raises(FatalError, match="holds none"):
        run.resume(2, checkpointed=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"url": "s3://no-such-bucket/run"}, "NoSuchBucket"),
        ({"secret_key": "wrong"}, "SignatureDoesNotMatch"),
    ],
)
def test_a_store_that_says_no_is_no_fresh_start(run, store_config, change, words):
    run.store = Store(replace(store_config, region="us-east-1", **change))
    with pytest.raises(StoreError, match=words):
        run.resume(1)
    with pytest.raises(StoreError, match=words):
        make_claim(run.store, Claim(1, "uid", 1, None))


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
