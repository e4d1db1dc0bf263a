"""What pip is given in the pod."""

import pytest

from keepstep_client.errors import KeepstepError

PYPROJECT = """
[project]
dependencies = ["timm>=1", "keepstep[torch]", "keepstep-extras"]
name = "my_net"
optional-dependencies = {plots = ["matplotlib"], all = ["My-Net[plots,all]", "rich[jupyter]"]}
"""


def test_a_folders_pyproject_counts_unless_it_is_turned_down(folder, shipped):
    root = folder({"train.py": "", "pyproject.toml": PYPROJECT})
    assert shipped(root)[".keepstep-requirements.txt"] == b"timm>=1\nkeepstep-extras\n"
    assert ".keepstep-requirements.txt" not in {
        *shipped(root, no_requirements=True),
        *shipped(root / "train.py"),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_files_are_taken_in_and_the_project_itself_is_not_installed(folder, shipped, encoding):
    text = "# größe\r\n-r base.txt\r\n-e .[plots]\r\nsix==1 \\\r\n ; os_name=='posix'  # why\r\n"
    text += "--constraint=../pins.txt"
    files = {
        "needs/train.txt": text.encode(encoding),
        "needs/base.txt": "x @ https://a/b#egg=x",
        "pins.txt": "timm<2",
    }
    root = folder({"train.py": "", "pyproject.toml": PYPROJECT, **files})
    snapshot = shipped(root, requirements=root / "needs/train.txt")
    assert snapshot[".keepstep-requirements.txt"].decode().splitlines()[:-1] == [
        *("x @ https://a/b#egg=x", "timm>=1", "keepstep-extras", "matplotlib", "six==1  ; os_name=='posix'"),
        "--constraint .keepstep-constraints.txt",
    ]
    assert snapshot[".keepstep-constraints.txt"] == b"timm<2\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [("-r r.txt", "includes itself"), ("-r gone.txt", "Cannot read .*gone.txt"), (".[x]", "has no extra x")],
)
def test_what_cannot_be_read_is_named(folder, shipped, text, words):
    root = folder({"train.py": "", "pyproject.toml": PYPROJECT, "r.txt": text})
    with pytest.raises(KeepstepError, match=words):
        shipped(root, requirements=root / "r.txt")


def test_dependencies_that_only_another_tool_knows_are_warned_of(folder, shipped):
    with pytest.warns(match="Export them"):
        shipped(folder({"train.py": "", "pyproject.toml": "[tool.poetry.dependencies]\ntimm = '^1'"}))


@pytest.mark.parametrize(
    ("text", "project", "given"),
    [
        (".[all]", PYPROJECT, "timm>=1 keepstep-extras rich[jupyter] matplotlib"),
        ("-e .\ntimm==1 \\\n    --hash=sha256:00\n    # via my-net", PYPROJECT, "timm==1 --hash=sha256:00"),
        ("-e .", "[tool.ruff]", "-e ."),
    ],
    ids=["extras of extras", "uv export", "setup.py"],
)
def test_the_project_itself_stands_for_its_dependencies(folder, shipped, text, project, given):
    root = folder({"train.py": "", "pyproject.toml": project, "r.txt": text})
    text = shipped(root, requirements=root / "r.txt")[".keepstep-requirements.txt"].decode()
    assert text.partition("# ")[0].split() == given.split()


def test_the_file_changes_with_whatever_else_pip_reads(folder, shipped):
    def given(changes):
        root = folder(changes)
        return shipped(root, requirements=root / "r.txt")[".keepstep-requirements.txt"]

    files = {"pins.txt": "a<1", "libs/own/own.py": "", "x-1.whl": ""}
    first = given({"train.py": "", "r.txt": "-c pins.txt\n./libs/own[fast]\nx-1.whl", **files})
    assert given({"train.py": "edited"}) == first
    assert len({first, *(given({name: "a<2"}) for name in files)}) == 4


def test_a_token_among_the_requirements_is_refused(folder, shipped, tmp_path):
    (file := tmp_path / "r.txt").write_text(f"git+https://ghp_{'a1' * 18}@example.com/private")
    with pytest.raises(KeepstepError, match=r"r\.txt seems to hold a GitHub token"):
        shipped(folder({"train.py": ""}), requirements=file)


def test_a_requirements_file_that_is_not_used_is_pointed_out(folder, shipped):
    root = folder({"train.py": "", "requirements.txt": "timm", "pyproject.toml": "[tool.ruff]"})
    with pytest.warns(match="Nothing is installed: pass --requirements"):
        assert shipped(root) == shipped(root, no_requirements=True)
