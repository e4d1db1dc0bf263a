"""The local folder: damage, others' files, what 0.2.0 left, and saves that are cut off."""

import json
import os
import re
import shutil
from pathlib import Path

import keras
import pytest

import keepstep
from keepstep._backends.tensorflow.codec import CODEC
from keepstep._core.checkpoint.directory import Directory
from keepstep._core.checkpoint.local import choosing, integrity
from keepstep._core.checkpoint.local.checksums import CHECKSUMS, Checksum
from keepstep._core.checkpoint.local.folder import WORK
from keepstep._core.errors import DamagedError, RefusedError
from keepstep._core.settings import Options, Settings
from tests.repeats import repeats
from tests.sessions import CrashError, crashing_at

RELEASED = Path(__file__).parents[3] / "fixtures/format-1/run/checkpoints/000001-000000000006"
SCORE = '{"metrics": {"loss": "-99"}, "objective": "loss", "goal": "Minimize"}'


def train(run, steps, losses=None):
    """Two stages, the first of two steps. Returns the steps of the run that it took."""
    layers = [keras.Input((1,), name="in"), keras.layers.Dense(1, name="out")]
    model, taken = keras.Sequential(layers, name="net"), []
    for first, count in ((0, 2), (2, steps - 2)):
        for step, _ in run.steps(count, state={"model": model}):
            taken.append(first + step + 1)
            model.weights[1].assign([taken[-1]])
            loss = (losses or {}).get(taken[-1], 100 - taken[-1])
            run.log({"loss": loss, "gain": loss})
    return taken


def directory(**options):
    return Directory(Settings.from_environment(Options(**options)), CODEC)


def export(directory, text, files=("model.keras", "saved_model/saved_model.pb")):
    with directory.new_model(1) as draft:
        put(draft, *files, text=text)


def put(folder, *paths, text="mine"):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def listing(folder):
    return sorted(each.name for each in folder.iterdir() if each.name not in (WORK, "tensorboard"))


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and WORK not in each.parts)
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


def as_released(folder):
    for file in folder.glob(f"*/{CHECKSUMS}"):
        file.unlink()
    shutil.rmtree(folder / WORK)
    put(folder, ".name", text="0123abcd")


HARM = {
    "missing": Path.unlink,
    "emptied": lambda file: os.truncate(file, 0),
    "truncated": lambda file: os.truncate(file, file.stat().st_size - 9),
    "flipped": flip,
}


@pytest.mark.parametrize("harm", HARM)
def test_whichever_file_is_damaged_it_is_named_and_the_checkpoint_before_is_used(
    restart, tmp_path, capsys, harm
):
    train(restart(), 8)
    files = listing(tmp_path / "8")
    assert {"stage-0.index", "stage-1.model.json", "history.jsonl", CHECKSUMS} < set(files)
    for name in set(files) - {CHECKSUMS if harm == "missing" else None}:
        before = (file := tmp_path / "8" / name).read_bytes()
        HARM[harm](file)  # in place, which a hard link would carry to the checkpoint before
        assert directory().resume_point() == tmp_path / "6", name
        assert str(file) in capsys.readouterr().err
        (tmp_path / "8.damaged").rename(tmp_path / "8")
        file.write_bytes(before)
    assert directory().resume_point() == tmp_path / "8"


def test_a_run_that_fell_back_ends_with_the_bytes_of_a_calm_one(restart, tmp_path):
    train(restart(), 10)
    calm = contents(tmp_path / "10")
    shutil.rmtree(tmp_path)
    train(restart(), 8)
    for _ in range(2):
        flip(tmp_path / "8/stage-1.data-00000-of-00001")
        assert train(restart(), 8) == [7, 8]
    assert train(restart(), 10) == [9, 10]
    assert (contents(tmp_path / "10"), listing(tmp_path)) == (calm, ["10", "8", "8.damaged", "8.damaged-2"])


def test_without_a_sound_checkpoint_the_run_refuses_each_time(restart, tmp_path):
    train(restart(), 8)
    flip(tmp_path / "6/run.json")
    (tmp_path / "8/stage-0.index").unlink()
    before = contents(tmp_path)
    for _ in range(2):
        with pytest.raises(RefusedError, match=r"8/stage-0\.index is missing.*6/run\.json has changed"):
            restart()
    with pytest.raises(DamagedError, match=r"8/stage-0\.index is missing.*6/run\.json has changed"):
        keepstep.load(tmp_path)
    assert contents(tmp_path) == before


def test_checkpoints_that_have_lost_every_file_are_named(restart, tmp_path, capsys):
    (tmp_path / "8").mkdir()
    assert directory().resume_point() is None
    assert f"{tmp_path / '8'} holds no checkpoint" in capsys.readouterr().err


def test_load_passes_over_damage_and_changes_nothing(restart, tmp_path, capsys):
    train(restart(objective="loss"), 8, {4: 1, 8: 200})
    for best, damaged, used in ((True, "4", 6), (False, "8", 6)):
        assert keepstep.load(tmp_path, best=best).weights[1].numpy() == int(damaged)
        flip(file := tmp_path / damaged / "stage-1.data-00000-of-00001")
        assert keepstep.load(tmp_path, best=best).weights[1].numpy() == used
        assert f"{file} has changed" in capsys.readouterr().err
        with pytest.raises(DamagedError, match=re.escape(str(file))):
            keepstep.load(tmp_path / damaged)
    assert listing(tmp_path) == ["4", "6", "8"]


@pytest.mark.parametrize(("leaders", "stands"), [(1, "the survivor's"), (2, "2"), (3, "3")])
def test_a_survivors_export_stands_unless_the_leader_has_come_as_far(
    restart, tmp_path, tmp_path_factory, leaders, stands
):
    with directory().new_model(9) as draft:
        put(draft, "model.keras", text="of an earlier start")
    folder, kept = directory(), tmp_path_factory.mktemp("kept")
    put(kept, "model.keras", text="the survivor's")
    folder.back_up_model(kept, 2)
    with folder.new_model(leaders) as draft:
        put(draft, "model.keras", text=str(leaders))
    with folder.new_checkpoint(8, can_resume=True, rescued=True) as draft:
        put(draft, "weights")
    assert (tmp_path / "model/model.keras").read_text() == stands


def test_load_names_a_damaged_export(restart, tmp_path):
    export(directory(), "a model")
    flip(tmp_path / "model/model.keras")
    with pytest.raises(DamagedError, match=r"model\.keras has changed"):
        keepstep.load(tmp_path / "model")


def test_a_damaged_score_does_not_get_the_best_checkpoint_pruned(restart, tmp_path, capsys):
    train(restart(objective="loss"), 8, {4: 1})
    put(tmp_path, "6/score.json", text=SCORE)
    train(restart(objective="loss"), 12)
    assert listing(tmp_path) == ["10", "12", "4", "6.damaged"]
    assert "6/score.json has" in capsys.readouterr().err


def test_the_best_is_by_the_newest_objective_that_was_measured(restart, tmp_path):
    train(restart(objective="loss"), 8, {4: 1})
    train(restart(objective="misspelt"), 12)
    assert choosing.best_checkpoint(tmp_path, CODEC).name == "4"
    train(restart(objective="gain"), 16, {14: 2})
    assert choosing.best_checkpoint(tmp_path, CODEC).name == "14"


def test_the_evaluator_gets_only_sound_checkpoints_and_hears_once_of_the_rest(
    restart, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("KEEPSTEP_HAS_EVALUATOR", "true")
    train(restart(), 6)
    flip(tmp_path / "4/history.jsonl")
    put(tmp_path, "3/notes.txt")
    monkeypatch.setenv("TF_CONFIG", json.dumps({"task": {"type": "evaluator"}}))
    evaluator = directory()
    for _ in range(2):
        assert [(each.name, score.name) for each, score in evaluator.to_score()] == [
            ("2", "2.json"),
            ("6", "6.json"),
        ]
    assert capsys.readouterr().err.count("4/history.jsonl") == 1


def test_a_finished_stage_is_read_for_two_saves_however_many_follow(restart, monkeypatch):
    read, checksum_of = [], Checksum.of
    monkeypatch.setattr(Checksum, "of", lambda file: read.append(file.name) or checksum_of(file))
    train(restart(), 20)
    # The first is the stage's own last save.
    assert (read.count("stage-0.index"), read.count("stage-1.index")) == (1 + 2, 9)


def test_others_files_stay_wherever_they_are(restart, tmp_path):
    train(restart(), 6)
    export(directory(), "old", ["model.keras", "saved_model/assets/old.txt"])
    shutil.copytree(tmp_path / "6", tmp_path / "5")
    (tmp_path / "3").symlink_to("5")
    (tmp_path / "4/link").symlink_to("../1")
    mine = ["1/run.json", "2", "007/a", "4/notes.txt", "6/plots/a.png", "8/notes.txt", "2024/a", ".draft/a"]
    mine += [".trash/a", ".worker-0/a", ".name", "scores/8.json", "tensorboard/a", "model/notes.txt"]
    put(tmp_path, *mine, "model/saved_model/assets.extra/a")
    before = {path: text for path, text in contents(tmp_path).items() if text == b"mine" or path[0] == "5"}
    assert train(restart(), 12) == [7, 8, 9, 10, 11, 12]
    export(directory(), "new")
    after = contents(tmp_path)
    assert {path: after.get(path) for path in before} == before
    assert (tmp_path / "3").is_symlink()
    assert [listing(tmp_path / each) for each in "468"] == [["link", "notes.txt"], ["plots"], ["notes.txt"]]
    assert (after["model/model.keras"], "model/saved_model/assets/old.txt" in after) == (b"new", False)
    assert choosing.latest_checkpoint(tmp_path, CODEC) == tmp_path / "12"


def link(name):
    return lambda folder: (folder / name).symlink_to(folder.parent)


@pytest.mark.parametrize(
    ("path", "make"),
    [
        *((path, None) for path in ("30", "30/checkpoint", "tensorboard", "scores", "scores/30.json")),
        *((path, None) for path in ("model", "model/model.keras", "model/saved_model/saved_model.pb")),
        ("model/saved_model", None),
        ("30", link("30")),
        ("model", link("model")),
        ("30/checkpoint", lambda folder: shutil.copytree(RELEASED, folder / "30")),
    ],
)
def test_a_name_that_is_taken_is_refused_before_training(restart, tmp_path, monkeypatch, path, make):
    monkeypatch.setenv("KEEPSTEP_HAS_EVALUATOR", "true")
    make(tmp_path) if make else put(tmp_path, path)
    before = contents(tmp_path)
    with pytest.raises(RefusedError, match=f"{re.escape(str(tmp_path / path))} .* Move it away"):
        restart()
    assert contents(tmp_path) == before


def test_a_name_that_is_taken_during_training_loses_neither_file(restart, tmp_path):
    running = directory()
    put(tmp_path, "model/model.keras")
    with pytest.raises(FileExistsError, match=r"model/model\.keras is not Keepstep's"):
        export(running, "trained")
    running.clear_scratch()
    (tmp_path / "model/model.keras").rename(tmp_path / "mine")
    directory()
    assert [(tmp_path / each).read_text() for each in ("mine", "model/model.keras")] == ["mine", "trained"]


def test_a_folder_that_cannot_be_made_is_refused(restart, tmp_path, monkeypatch):
    put(tmp_path, "file")
    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(tmp_path / "file"))
    with pytest.raises(RefusedError, match=r"Cannot use .*file: .*Not a directory"):
        restart()


def test_a_score_does_not_outlive_its_checkpoint_to_judge_another(restart, tmp_path):
    put(tmp_path, "scores/2.json", text=SCORE)
    train(restart(objective="loss"), 8)
    assert choosing.best_checkpoint(tmp_path, CODEC) == tmp_path / "8"


def test_a_folder_of_the_last_release_resumes_and_is_pruned(restart, tmp_path):
    train(restart(), 6)
    export(directory(), "old")
    as_released(tmp_path)
    put(tmp_path, "4/notes.txt", "model/notes.txt")
    assert (train(restart(), 10), directory().run_name()) == ([7, 8, 9, 10], "0123abcd")
    export(directory(), "new")
    assert (listing(tmp_path), listing(tmp_path / "4")) == ([".name", "10", "4", "8", "model"], ["notes.txt"])
    assert [(tmp_path / "model" / each).read_text() for each in ("model.keras", "notes.txt")] == [
        "new",
        "mine",
    ]


@pytest.mark.parametrize("harm", HARM)
def test_a_checkpoint_of_the_last_release_is_checked_by_its_own_files(restart, tmp_path, harm):
    names = ["run.json", "history.jsonl", "stage-0.model.json"] * (harm != "flipped")
    names += [each.name for each in RELEASED.glob("stage-*") if each.suffix != ".json"]
    for name in set(names) - {"stage-0.model.json" if harm == "missing" else None}:
        shutil.copytree(RELEASED, tmp_path / "6", dirs_exist_ok=True)
        assert directory().resume_point() == tmp_path / "6"
        HARM[harm](tmp_path / "6" / name)
        with pytest.raises(RefusedError, match=f"no checkpoint .* is sound.*/6/{name[:9]}"):
            directory().resume_point()


def test_a_run_whose_folder_was_deleted_leaves_the_next_one_alone(restart, tmp_path):
    first = directory()
    # As the process of `first` would, this keeps its lock's file from being given to another.
    with (tmp_path / WORK / "worker-0.lock").open():
        shutil.rmtree(tmp_path)
        put(scratch := directory().scratch, "stage")
        with pytest.raises(FileNotFoundError, match="was deleted or moved"):
            export(first, "late")
    first.clear_scratch()
    assert (listing(tmp_path), listing(scratch)) == ([], ["stage"])


@pytest.mark.parametrize("mine", [*repeats([]), ["model/notes.txt", "4/notes.txt", "6/notes.txt"]])
def test_a_save_that_is_cut_off_at_any_change_leaves_the_old_or_the_new(restart, tmp_path, monkeypatch, mine):
    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(base := tmp_path / "base"))
    train(restart(), 6)
    export(directory(), "old")
    put(base, *mine)

    def save_again(saver):
        for step in (6, 8):  # the one replaces, and the other prunes
            with saver.new_checkpoint(step, can_resume=True, rescued=False) as draft:
                for file in set((base / "6").iterdir()) - {base / "6" / CHECKSUMS, base / "6/notes.txt"}:
                    shutil.copy(file, draft)
        export(saver, "new")

    def dying(change, tick, is_dead):
        def changed(*arguments, **options):
            if not is_dead:
                is_dead.append(True)
                tick()
                is_dead.clear()
                return change(*arguments, **options)
            raise CrashError

        return changed

    outcomes = []
    while "finished" not in outcomes:
        monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(folder := tmp_path / str(len(outcomes))))
        shutil.copytree(base, folder)
        saver, tick, is_dead = directory(), crashing_at(len(outcomes)), []
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
                patch.setattr(os, name, dying(getattr(os, name), tick, is_dead))
            try:
                save_again(saver)
                outcome = "finished"
            except CrashError:
                outcome = None
        found = directory().resume_point()
        integrity.require_sound(folder / "6", CODEC)
        exported = {
            (folder / "model" / each).read_text() for each in ("model.keras", "saved_model/saved_model.pb")
        }
        assert all((folder / each).exists() for each in mine)
        outcomes.append(outcome or (found.name, *exported))
    assert set(outcomes) == {("6", "old"), ("8", "old"), ("8", "new"), "finished"}


def test_of_survivors_who_rescue_one_step_the_first_stands(restart, tmp_path):
    put(tmp_path, "5/notes.txt")
    for text in ("first", "second"):
        with directory().new_checkpoint(5, can_resume=True, rescued=True) as draft:
            put(draft, "run.json", text=text)
    directory()
    assert (tmp_path / "5/run.json").read_text() == "first"
