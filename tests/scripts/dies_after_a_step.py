"""any_framework.py, whose leader dies when it has given the others its part of a step's last sum."""

import os
import runpy
import signal
from pathlib import Path

from keepstep._core.stages.stage import Stage

PLACE = os.environ["KEEPSTEP_PARAM_PLACE"]
METHOD = getattr(Stage, PLACE)


def dying(stage, *arguments):
    if stage._rank == 0 and (PLACE == "stop" or not stage.has_work_left):
        os.kill(os.getpid(), signal.SIGKILL)
    METHOD(stage, *arguments)
    if stage._rank == 0 and PLACE == "stop_if_voted" and stage.run_step == 4:
        stage._exactness.doubt("Only the leader knows.")


setattr(Stage, PLACE, dying)
runpy.run_path(str(Path(__file__).with_name("any_framework.py")), run_name="__main__")
