"""The tutorial, followed as a reader would: its files, its commands, and the output that it promises."""

import re
import subprocess
from importlib.util import find_spec

import pytest

from tests.command import Keepstep
from tests.kubectl import condition
from tests.manual import DOCS, code_blocks

JOBS = ("calm", "evicted")
# The tests' own environment and cluster stand in for these.
SET_UP = ("python3 -m venv ", "pip install ", "keepstep local ", 'eval "$(keepstep local env)"')


class Reader:
    def __init__(self, folder, env):
        self.folder, self.env, self.output = folder, env, ""

    def save(self, code):
        (self.folder / code.splitlines()[0].removeprefix("# ")).write_text(code)

    def edit(self, diff):
        old, new = ("".join(re.findall(f"^[{sign}](.*\n)", diff, re.M)) for sign in "-+")
        script = self.folder / "train.py"
        assert script.read_text().count(old) == 1
        script.write_text(script.read_text().replace(old, new))

    def run(self, command):
        shell = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(
            shell, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=300
        )
        self.output = done.stdout + done.stderr
        print(f"$ {command}\n{self.output}")
        assert done.returncode == 0

    def expect(self, shown):
        """Times and steps may differ, but not a count of 0, and `...` stands for anything."""
        pattern = re.escape(shown.strip()).replace(re.escape("..."), ".*")
        pattern = re.sub(r"(?<=for\\ )[\d\\.]+(?=\\ s)|(?<=after\\ step\\ )\d+", lambda _: r"[\d.]+", pattern)
        assert re.search(pattern, self.output), shown


def commands_in(block):
    return [each for each in block.replace("\\\n", "").splitlines() if not each.startswith(SET_UP)]


def has_stepped(status):
    return any("firstStepTime" in each for each in status.get("attempts", []))


@pytest.fixture
def reader(cluster, kubectl, tmp_path):
    remove = ("delete", "trainingjobs", *JOBS, "--ignore-not-found", "--cascade=foreground")
    kubectl(*remove)
    yield Reader(tmp_path, Keepstep(cluster).env)
    kubectl(*remove)


@pytest.mark.skipif(
    not find_spec("tensorflow"), reason="The tutorial needs TensorFlow, and Intel Macs have none"
)
@pytest.mark.slow
def test_the_tutorial_ends_with_the_bits_of_a_calm_run(reader, kubectl):
    for language, block in code_blocks(DOCS / "tutorial.md"):
        if language != "sh":
            {"python": reader.save, "diff": reader.edit, "text": reader.expect}[language](block)
            continue
        for command in commands_in(block):
            if "/eviction" in command:
                # On a busy machine, a script that is still importing can pass for Running.
                kubectl.until("evicted", has_stepped)
            if command.startswith("keepstep delete"):
                compared, calm, evicted = reader.output, *map(kubectl.status, JOBS)
            reader.run(command)

    assert "Identical: True" in compared
    assert (calm["restarts"], evicted["failures"]) == (0, 0)
    first, second, *_ = evicted["attempts"]
    assert first["workers"] == 2
    assert (first["cause"], first["lostSteps"]) == ("Evicted", 0)
    assert 0 < second["resumedStep"] < evicted["progress"]["step"]
    assert condition(evicted, "Exact")["status"] == "True"
    assert float(evicted["progress"]["metrics"]["val_accuracy"]) > 0.95
