"""Files that many checkpoints have, and that are stored apart from them."""

import io
import itertools
import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import mark_lasting
from keepstep_agent.checkpoints.resume import WarmStart
from keepstep_agent.storage import sharing, transfer
from keepstep_agent.storage.catalog import Catalog
from keepstep_agent.storage.errors import StoreError, UnsoundError
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.sharing import Sharing
from keepstep_client.checkpoints import runs
from keepstep_client.checkpoints.results import Results
from keepstep_client.commands.checkpoints import app
from tests.runs import Run, in_buckets

on_a_volume = in_buckets("volume")


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_BYTES", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)


def bringers(run):
    """For each shared file, the step of the checkpoint that uploaded it."""
    return [CheckpointId.parse(name.partition(".")[0]).step for name in run.store.children("files")]


def manifest_of(run, writer, step):
    return transfer.require_manifest(run.store, CheckpointId(writer, step).folder)


def require_all_sound(run):
    for name, manifest in Catalog(run.store).read().checkpoints.items():
        transfer.verify(run.store, name.folder, manifest)


def save(run, steps, backbone=b"frozen", writer=1, last=2):
    for step in steps:
        run.prune(run.commit_lasting(writer, step, last=last, backbone=backbone), last=last)


class Watched:
    """A store that lets something happen before one of its calls."""

    def __init__(self, store, number, event):
        self._store, self._number, self._event, self.url = store, number, event, store.url
        self.has_happened = False

    def __getattr__(self, name):
        def call(*arguments):
            self._number -= 1
            if self._number == -1:
                self.has_happened = True
                self._event()
            return getattr(self._store, name)(*arguments)

        return call


def at_each_call(tmp_path, event):
    """Yields a run with some checkpoints, and a process on it that meets the event at ever later calls."""
    save(Run(Location("volume://v/template", mount=str(tmp_path)), tmp_path / "pod"), [1, 2, 3])
    for number in itertools.count():
        shutil.copytree(tmp_path / "template", tmp_path / str(number))
        place = Location(f"volume://v/{number}", mount=str(tmp_path))
        run, process = Run(place, tmp_path / "pod"), Run(place, tmp_path / "pod")
        process.store = Watched(process.store, number, lambda run=run: event(run))
        yield run, process
        if not process.store.has_happened:
            return


@in_buckets("minio", "gcs", "volume", repeated=["seaweedfs", "azurite"])
def test_a_file_is_uploaded_twice_for_all_attempts_and_goes_with_its_last_checkpoint(run):
    run.resume(1)
    run.commit_lasting(1, 1, loss=0, backbone=b"frozen")
    save(run, [2, 3, 4])
    assert (run.resume(2), (run.restored / "backbone").read_bytes()) == ("1:4", b"frozen")
    save(run, [5, 6], writer=2)
    assert (run.steps(), bringers(run)) == ([1, 5, 6], [1, 2])
    save(run, [7, 8], b"thawed", writer=2)
    assert (run.steps(), bringers(run)) == ([1, 7, 8], [1, 7, 8])
    require_all_sound(run)


@on_a_volume
def test_a_run_that_keeps_one_checkpoint_uploads_once(run):
    save(run, [1, 2, 3], last=1)
    assert (run.steps(), bringers(run)) == ([3], [1])
    save(run, [4, 5, 6], last=3)
    assert bringers(run) == [1, 4]


@on_a_volume
def test_stages_with_one_backbone_have_one_object(run):
    run.commit_lasting(1, 1, first=b"frozen", second=b"frozen", third=b"other")
    assert (bringers(run), run.resume(1)) == ([1, 1], "1:1")
    assert [(run.restored / name).read_bytes() for name in ("first", "second")] == [b"frozen"] * 2


def test_on_a_volume_a_checkpoints_folder_is_whole_and_takes_no_more_room(tmp_path):
    save(run := Run(Location("volume://v/run", mount=str(tmp_path)), tmp_path / "pod"), [1, 2, 3])
    root, manifest = tmp_path / "run", manifest_of(run, 1, 3)
    assert (root / manifest.id.folder / "backbone").samefile(root / min(manifest.shared))


@in_buckets("minio")
def test_a_checkpoint_with_little_to_share_is_whole_in_its_folder_and_of_format_1(run, monkeypatch):
    def stored(step):
        folder = run.commit_lasting(1, step, backbone=b"frozen").folder
        return json.loads(run.store.read(f"{folder}/manifest.json"))["format"], run.store.children(folder)

    assert stored(1) == (2, ["manifest.json", "weights"])
    monkeypatch.undo()
    assert stored(2) == (1, ["backbone", "manifest.json", "weights"])


@on_a_volume
def test_after_damage_the_checkpoint_before_resumes_and_no_new_one_has_the_damage(run):
    run.resume(1)
    save(run, [1, 2, 3], last=9)
    (damaged,) = manifest_of(run, 1, 3).shared
    run.store.upload(damaged, io.BytesIO(b"frozem"), 6)
    assert (run.resume(2), damaged in run.point.damage[0]) == ("1:2", True)
    save(run, [3], writer=2, last=9)
    assert run.resume(3) == "2:3"
    for step in (4, 5, 6):
        save(run, [step], writer=3, last=9)
        assert damaged not in manifest_of(run, 3, step).shared


@on_a_volume
@pytest.mark.parametrize("left", [None, b"fro"])
def test_an_object_that_is_gone_or_cut_short_is_uploaded_again(run, left):
    save(run, [1, 2])
    (path,) = manifest_of(run, 1, 1).shared
    run.store.upload(path, io.BytesIO(left), len(left)) if left else run.store.remove(path)
    save(run, [3])
    assert bringers(run) == [2, 3]
    require_all_sound(run)


@on_a_volume
def test_what_a_manifest_that_cannot_be_read_may_name_stays(run):
    save(run, [1, 2])
    run.tamper(1, 1, "manifest.json", b'{"format": 99}')
    save(run, [3, 4, 5], b"thawed")
    assert bringers(run) == [1, 3, 4]


def test_a_crash_between_any_two_calls_leaves_sound_checkpoints_and_then_no_waste(tmp_path):
    def crash(_):
        raise StoreError("crashed")

    for run, process in at_each_call(tmp_path, crash):
        with suppress(StoreError):
            save(process, [4], b"thawed")
        require_all_sound(run)
        save(run, [5, 6], b"third", writer=2)
        assert bringers(run) == [5, 6]


def test_a_peers_commit_is_sound_whenever_the_leader_prunes_what_it_would_share(tmp_path):
    def leader(run):
        save(run, [4, 5], b"thawed")

    for run, peer in at_each_call(tmp_path, leader):
        peer.commit_lasting(1, 9, backbone=b"frozen", own=b"only the peer's")
        require_all_sound(run)


def test_a_later_writers_commit_is_sound_wherever_an_old_leader_was_paused(tmp_path):
    def later(run):
        run.commit_lasting(2, 9, backbone=b"frozen", own=b"only the later's")

    for run, old in at_each_call(tmp_path, later):
        save(old, [4], b"thawed", last=1)
        require_all_sound(run)


@on_a_volume
def test_a_linked_file_is_read_once_and_another_of_its_name_and_size_is_not_taken_for_it(run, tmp_path):
    shares, read = Sharing(run.store, keeps_several=False), []
    for step, content in ((1, b"frozen"), (2, None), (3, b"thawed")):
        (source := tmp_path / f"source-{step}").mkdir()
        if content:
            (source / "backbone").write_bytes(content)
            os.utime(source / "backbone", (1, 1))
            mark_lasting(source / "backbone")
        else:
            os.link(tmp_path / "source-1/backbone", source / "backbone")
        name, sizes = CheckpointId(1, step), []
        files = shares.store(name, source, sizes.append)
        transfer.commit(run.store, name.folder, name, source, share=files.copy)
        read.append(sum(sizes))
    assert (read, bringers(run)) == ([12, 0, 12], [1, 3])


@on_a_volume
@pytest.mark.parametrize("path", ["../other/files/x", "writers/000001.json", "files/../../x"])
def test_a_manifest_can_name_nothing_but_a_shared_file(run, path):
    manifest = manifest_of(run, *run.commit_lasting(1, 1, backbone=b"frozen"))
    with pytest.raises(UnsoundError, match="no shared file"):
        Manifest.decode(replace(manifest, files=[replace(manifest.files[0], shared=path)]).encode())


def test_a_copy_of_a_run_serves_a_warm_start_and_the_commands_once_the_run_is_deleted(tmp_path):
    run, copy = (Run(Location(f"volume://v/{x}", mount=str(tmp_path)), tmp_path / "pod") for x in "ab")
    save(run, [1, 2, 3], last=3)
    assert Catalog(run.store).read().size == 2 * len("frozen") + 3 * len("1:1")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    runs.delete(Results(run.store), [])
    assert not list(run.store.objects(""))

    WarmStart(copy.store, "Latest", tmp_path / "warm").bring(None)
    for arguments in (["prune", "--keep-last=1", "--yes"], ["verify"], ["pull", str(tmp_path / "pulled")]):
        result = CliRunner().invoke(app, [arguments[0], str(tmp_path / "b"), *arguments[1:]])
        assert result.exit_code == 0, result
    assert [(tmp_path / each / "backbone").read_bytes() for each in ("warm", "pulled")] == [b"frozen"] * 2
    assert (copy.steps(), bringers(copy)) == ([3], [1])
