"""The library under a real launcher and agent."""

import sys

import pytest

BEGIN = "import sys, keepstep\nrun = keepstep.init()\n"


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("sys.exit('The data is missing.')", "Failed"),
        ("try:\n    sys.exit(2)\nexcept SystemExit as caught:\n    sys.exit(caught.code - 2)", "Finished"),
    ],
)
def test_a_pipe_does_not_hide_how_the_script_exited(new_pod, ending, outcome):
    pod = new_pod().launch("bash", "-c", '"$0" -c "$1" | cat', sys.executable, BEGIN + ending)
    assert pod.ended()[1].outcome == outcome
