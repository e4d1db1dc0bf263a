"""any_framework.py, whose leader dies when it has given the others its part of a step's last sum."""

import os
import runpy
import signal
from pathlib import Path

from keepstep._core.stages.stage import Stage

PLACE = os.environ["KEEPSTEP_PARAM_PLACE"]


def dying(stage, *arguments, method=getattr(Stage, PLACE)):  # noqa: B008
    if stage._rank == 0 and (PLACE == "stop" or not stage.has_work_left):
        os.kill(os.getpid(), signal.SIGKILL)
    method(stage, *arguments)


setattr(Stage, PLACE, dying)
runpy.run_path(str(Path(__file__).with_name("any_framework.py")), run_name="__main__")
