"""What pip is given in the pod."""

import pytest

from keepstep_client.errors import KeepstepError

PYPROJECT = """
[project]
dependencies = ["timm>=1", "keepstep[torch]", "keepstep-extras"]
optional-dependencies = {plots = ["matplotlib"]}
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
    text = "# größe\r\n-r base.txt\r\n-e .[plots]\r\nsix==1 \\\r\n --hash=sha256:00  # why\r\n"
    text += "--constraint=../pins.txt"
    files = {
        "needs/train.txt": text.encode(encoding),
        "needs/base.txt": "x @ https://a/b#egg=x",
        "pins.txt": "timm<2",
    }
    root = folder({"train.py": "", "pyproject.toml": PYPROJECT, **files})
    snapshot = shipped(root, requirements=root / "needs/train.txt")
    assert snapshot[".keepstep-requirements.txt"].decode().splitlines() == [
        *("x @ https://a/b#egg=x", "timm>=1", "keepstep-extras", "matplotlib", "six==1  --hash=sha256:00"),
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
