"""What `submit` ships, and what it refuses to."""

import os
import subprocess

import pytest

from keepstep_client.errors import KeepstepError
from keepstep_client.submit import code

# In parts, so that no scanner takes this file for a leak.
TOKEN = "hf_" + "aB" * 17
PRIVATE_KEY = "-----BEGIN " + "PRIVATE KEY-----\\n" + "MIIE" * 16


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    environment = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.check_output(command, cwd=folder, text=True, env=environment).strip()


def test_a_folder_arrives_byte_for_byte_without_what_no_job_needs(folder, shipped):
    wanted = {
        "train.py": b"1\r\n",
        "a/b.py": b"2",
        "a/outputs/c": b"3",
        "größe 1.bin": b"\xff\0",
        "a/empty": b"",
    }
    private = {".env": "KEY", "a/.git/config": "", "__pycache__/x.pyc": "", "venv/pyvenv.cfg": ""}
    assert shipped(folder(wanted | private | {"outputs/plot.png": ""})) == wanted


def test_the_same_files_make_the_same_snapshot(folder, manifests):
    def checksum(text):
        return manifests(folder({"train.py": text}))[1]["spec"]["code"]["sha256"]

    assert checksum("1") == checksum("1") != checksum("2")


def test_what_is_ignored_is_what_git_ignores(folder, shipped):
    rules = {
        ".gitignore": "\ufeff*.log\r\n/project/top/\r\n",
        "project/.gitignore": "data/\n!keep.log\n**/deep/*.bin\n\\#odd\nruns/*\n!runs/mine\n",
        "project/a/.gitignore": "!*.log\n/only\nwindows\\\n!\n[z-a]\n",
    }
    files = "train.py x.log keep.log top/x b/top/x data/keep.log b/data a/x.log a/only a/b/only #odd"
    root = folder(
        rules
        | {
            f"project/{each}": ""
            for each in (*files.split(), "runs/x", "runs/mine", "a/deep/x.bin", "a/deep/x.txt")
        }
    )
    git(root, "init")
    listed = git(root / "project", "ls-files", "--others", "--exclude-standard").split()
    files = {name for name, content in shipped(root / "project").items() if content is not None}
    assert files == {each for each in listed if ".gitignore" not in each}
    assert len(listed) == 10


def test_what_git_tracks_is_shipped_though_a_rule_matches_it(folder, shipped):
    tracked = {"train.py": b"", "src/data/__init__.py": b"", "labels.csv": b""}
    root = folder({**tracked, ".gitignore": "data/\n*.csv", "src/data/rows.bin": "", "other.csv": ""})
    git(root, "init")
    git(root, "add", "--force", *tracked)
    assert shipped(root) == tracked
    assert "labels.csv" not in shipped(root, exclude=["*.csv"])


def test_a_folder_to_write_into_arrives_empty_and_a_local_runs_outputs_do_not(folder, shipped):
    files = {"plots/.gitkeep": "", "logs/.gitignore": "*", "logs/old": "", "outputs/train.py": ""}
    assert shipped(folder({"train.py": "", **files})) == {"train.py": b"", "plots": None, "logs": None}


def test_a_module_in_a_package_src_is_named_with_that(folder, manifests):
    root = folder({"src/__init__.py": "", "src/net/train.py": ""})
    assert manifests(root, module="src.net.train")
    with pytest.raises(KeepstepError, match=r"name is src\.net\.train"):
        manifests(root, module="net.train")


def test_include_and_exclude_have_the_last_word(folder, shipped):
    root = folder(
        {"a.py": "", ".gitignore": "data/", "data/labels.csv": "", "data/x": "", ".rc": "", "docs/x": ""}
    )
    assert set(shipped(root, include=["data/*.csv", ".rc"], exclude=["docs"])) == {
        "a.py",
        "data/labels.csv",
        ".rc",
    }
    for pattern in ("nothing", "../*", "/etc/hostname"):
        with pytest.raises(KeepstepError, match="Cannot include"):
            shipped(root, include=[pattern])


def test_secrets_are_shipped_only_on_request(folder, shipped, recwarn):
    secret = {"conf/secrets.yaml": "", "account.json": PRIVATE_KEY, "run.sh": f"T={TOKEN}", "prod.env": ""}
    plain = {"train.py": "AKIAIOSFODNN7EXAMPLE", "secrets.py": "", "tokens.txt": "", "tokenizer.json": ""}
    assert set(shipped(root := folder(secret | plain), script="train.py")) == set(plain)
    assert sorted(str(each.message).split()[0] for each in recwarn) == sorted(secret)
    assert set(shipped(root, script="train.py", include=["run.sh", "conf"])) == {*plain, "run.sh"}
    with pytest.raises(KeepstepError, match=r"train\.py seems to hold a Hugging Face token") as refusal:
        shipped(folder({"train.py": f"login('{TOKEN}')"}) / "train.py")
    assert TOKEN not in str(refusal.value)


def test_too_much_is_refused_unread_with_its_largest_files(folder, shipped, monkeypatch):
    root = folder({"a.py": "", "data/small": "", "data/large": "", "z/largest": "", "logs/.gitkeep": ""})
    for name, size in (("data/large", 200 * 10**6), ("z/largest", 10**12)):
        os.truncate(root / name, size)
    with pytest.raises(
        KeepstepError, match=r"250.0 MB.*\n +1.0 TB  z/largest\n +200.0 MB  data/large\nLeave"
    ):
        shipped(root)
    monkeypatch.setattr(code, "MOST_FILES", 9)
    with pytest.raises(KeepstepError, match=r"more than 9 files.*\n +9  many\n"):
        shipped(folder({f"many/{each}": "" for each in range(20)}), exclude=["data", "z", "logs"])


def test_what_no_config_map_holds_goes_through_the_store(folder, manifests):
    with pytest.warns(match="a dry run does not put it there"):
        (job,) = manifests(folder({"a.py": "", "noise": os.urandom(1_100_000)}))
    assert "configMapName" not in job["spec"]["code"]


def test_the_commit_is_recorded_with_whether_the_code_differs(folder, manifests):
    def origin(code):
        fields = manifests(code)[1]["spec"]["code"]
        return fields.get("commit"), fields.get("modified")

    root = folder({"train.py": "", "notes.md": ""})
    git(root, "init")
    assert origin(root) == (None, None)
    git(root, "add", ".")
    git(root, "commit", "--message=Begin")
    assert origin(root) == (commit := git(root, "rev-parse", "HEAD"), None)
    assert origin(folder({"new.txt": ""})) == (commit, True)
    assert origin(folder({"notes.md": "edited"}) / "train.py") == (commit, None)
    assert origin(folder({"train.py": "1"}) / "train.py") == (commit, True)


def test_a_script_brings_the_modules_that_it_imports_and_nothing_else(folder, shipped):
    files = {
        "train.py": "import os, data\nfrom nets.deep import build\nimport bare.inner.most",
        "bare/inner/most.py": "",
        "data.py": "def f():\n    import paths, train",
        "paths.py": "",
        "nets/__init__.py": "",
        "nets/deep.py": "",
    }
    assert set(
        shipped(folder(files | {"other.py": "", "keys.json": "", "bare/data.npy": ""}) / "train.py")
    ) == set(files)


def test_of_a_folder_that_is_no_package_only_what_is_imported_goes_along(folder, shipped):
    files = {
        "train.py": "import wandb\nfrom lib.nets import deep",
        "lib/nets/deep.py": "from . import blocks\nfrom ..tools import seed\nfrom .... import beyond",
        "lib/nets/blocks.py": "",
        "lib/tools.py": "",
    }
    root = folder(files | {"wandb/run-1/train.py": "", "lib/nets/unused.py": "", "beyond.py": ""})
    (root / "wandb/latest.py").symlink_to("nowhere")
    assert set(shipped(root / "train.py")) == set(files)


def test_a_link_is_followed_only_to_one_of_the_projects_files(folder, shipped, tmp_path):
    (tmp_path / "private").write_text("KEY")
    ((root := folder({"a.py": "1"})) / "same").symlink_to("a.py")
    assert shipped(root)["same"] == b"1"
    (root / "link").symlink_to(tmp_path / "private")
    with pytest.raises(KeepstepError, match="is a link"):
        shipped(root)
