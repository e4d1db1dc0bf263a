"""What `submit` ships, and what it refuses."""

import base64

import pytest

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.code import collect
from keepstep_client.submit.submission import Submission, manifests


@pytest.fixture
def folder(tmp_path):
    def fill(files):
        for name, content in files.items():
            (path := tmp_path / "My Project" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "My Project"

    return fill


def test_a_folder_arrives_byte_for_byte_without_its_hidden_files(folder):
    wanted = {"train.py": b"1\r\n", "a/b.py": b"2", "a_b.py": b"3", "größe 1.bin": b"\xff\0", "a/empty": b""}
    private = {".env": "KEY", "a/.git/config": "", "__pycache__/x.pyc": "", "venv/pyvenv.cfg": ""}
    config_map, job = manifests(Submission(folder(wanted | private), "tf"), None)
    stored = {key: text.encode() for key, text in config_map["data"].items()}
    stored |= {key: base64.b64decode(text) for key, text in config_map["binaryData"].items()}
    volume = job["spec"]["roles"]["worker"]["template"]["spec"]["volumes"][1]["configMap"]
    assert {each["path"]: stored.pop(each["key"]) for each in volume["items"]} == wanted
    assert (stored, job["metadata"]["name"]) == ({}, "my-project")


def test_a_script_brings_the_modules_that_it_imports_and_nothing_else(folder):
    files = {
        "train.py": "import os, data\nfrom nets.deep import build\nimport bare.inner.most",
        "bare/inner/most.py": "",
        "data.py": "def f():\n    import paths, train",
        "paths.py": "",
        "nets/__init__.py": "",
        "nets/deep.py": "",
    }
    assert set(
        collect(folder(files | {"other.py": "", "keys.json": "", "bare/data.npy": ""}) / "train.py").files
    ) == set(files)


def test_of_a_folder_that_is_no_package_only_what_is_imported_goes_along(folder):
    files = {
        "train.py": "import wandb\nfrom lib.nets import deep",
        "lib/nets/deep.py": "from . import blocks\nfrom ..tools import seed\nfrom .... import beyond",
        "lib/nets/blocks.py": "",
        "lib/tools.py": "",
    }
    root = folder(files | {"wandb/run-1/train.py": "", "lib/nets/unused.py": "", "beyond.py": ""})
    (root / "wandb/latest.py").symlink_to("nowhere")
    assert set(collect(root / "train.py").files) == set(files)


def test_only_a_job_with_a_least_size_is_elastic(folder):
    def worker(**sizes):
        return manifests(Submission(folder({"a.py": ""}), "tf", **sizes), None)[1]["spec"]["roles"]["worker"]

    assert worker(workers=8, min_workers=2).items() >= {"replicas": 8, "minReplicas": 2}.items()
    assert "minReplicas" not in worker(workers=8)


def test_arguments_and_variables_stay_text(folder):
    submission = Submission(folder({"-a.py": ""}), "tf", ["$(HOME)", "a b; c"], env={"A": "$$"}, gpus=2)
    worker = manifests(submission, None)[1]["spec"]["roles"]["worker"]
    (trainer,) = worker["template"]["spec"]["containers"]
    assert trainer["command"] == ["python3", "./-a.py", "$$(HOME)", "a b; c"]
    assert (trainer["env"], worker["gpus"]) == ([{"name": "A", "value": "$$$$"}], 2)


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({"a.py": "", "b.py": ""}, {}, "which file .* a.py, b.py"),
        ({"a.py": ""}, {"script": "../b.py"}, "has no file ../b.py"),
        ({"a.py": "", "data.npy": "x" * 2_000_000}, {}, r"data.npy has 2.0 MB"),
        ({f"{each}.py": "" for each in range(301)}, {}, "more than 300 files"),
        ({"a.py": ""}, {"name": "My_Job"}, "my-job can"),
        ({"a.py": ""}, {"memory": "512m"}, "memory must be a quantity"),
        ({"a.py": ""}, {"parameters": {"LR": "1"}}, "lower-case"),
        ({"a.py": ""}, {"maximize": True}, "needs an objective"),
        ({"a.py": ""}, {"min_workers": 2}, "from 1 to workers, which is 1, not 2"),
        ({"a.py": ""}, {"workers": 2, "min_workers": 0}, "from 1 to workers"),
    ],
)
def test_a_refusal_names_its_cause(folder, files, options, words):
    with pytest.raises(KeepstepError, match=words):
        manifests(Submission(folder(files), "tf", **options), None)


@pytest.mark.parametrize(
    ("objective", "maximize", "words"),
    [
        ("val_accuracy", False, "pass --maximize"),
        ("val_loss", True, "leave out --maximize"),
        ("val_acuracy", True, "Was val_accuracy meant"),
        ("val_acc", True, "Was val_accuracy meant"),
        ("val_los", False, "Was val_loss meant"),
        ("val_accuracy", True, None),
        ("val_mean_absolute_error", False, None),
        ("val_f1_score", True, None),
        ("from_the_image", False, None),
    ],
)
def test_a_doubtful_objective_is_warned_of_before_the_start(folder, recwarn, objective, maximize, words):
    code = folder({"a.py": 'model.compile(metrics=["accuracy", MeanAbsoluteError(), F1Score()])'})
    manifests(Submission(code, "tf", objective=objective, maximize=maximize), None)
    assert [words in str(each.message) for each in recwarn] == [True] * bool(words)


def test_a_link_is_not_followed_out_of_the_folder(folder, tmp_path):
    (tmp_path / "secret").write_text("KEY")
    ((code := folder({"a.py": ""})) / "link").symlink_to(tmp_path / "secret")
    with pytest.raises(KeepstepError, match="is a link"):
        collect(code)


def test_a_framework_is_named_in_any_case_or_refused(folder):
    code = folder({"train.py": ""})
    assert "framework" not in manifests(Submission(code, "a"), None)[1]["spec"]
    assert manifests(Submission(code, "a", framework="torch"), None)[1]["spec"]["framework"] == "PyTorch"
    with pytest.raises(KeepstepError, match="TensorFlow, PyTorch or JAX, not 'mxnet'"):
        manifests(Submission(code, "a", framework="mxnet"), None)
