"""The sizes, the sides and the targets."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from bench.case import OURS, Case, Setting, Sides, Target
from bench.operator_scale.jobs import indexed_job, indexed_job_of_our_pods
from bench.operator_scale.resize import RESIZE, Loss, shrinking_jobs
from bench.operator_scale.sides import CPU, MEMORY, TIME, by_job_controller, by_operator, two_lives
from keepstep_operator.runtime.reconcile.jobs import LARGE_JOB_PODS

DEFAULT = "Job controller"
LIFTED = "lifted"
SAME_PODS = "lifted, our pods"
TENTH = "a tenth of the jobs"
KILLED = "without notice"


def _unlimited(jobs: int, workers: int) -> Sides:
    return {
        OURS: partial(by_operator, jobs, workers),
        LIFTED: partial(by_job_controller, indexed_job, jobs, workers, lifted=True),
        SAME_PODS: partial(by_job_controller, indexed_job_of_our_pods, jobs, workers, lifted=True),
    }


def _many_jobs(setting: Setting) -> AbstractContextManager[Sides]:
    jobs = 5 if setting.tiny else 1000
    limited = partial(by_job_controller, indexed_job, jobs, 4, lifted=False)
    return nullcontext({**_unlimited(jobs, 4), DEFAULT: limited})


def _large_job(setting: Setting) -> AbstractContextManager[Sides]:
    return nullcontext(_unlimited(1, 32 if setting.tiny else 512))


def _growth(setting: Setting) -> AbstractContextManager[Sides]:
    jobs = 10 if setting.tiny else 1000
    return nullcontext({OURS: partial(two_lives, jobs, 4), TENTH: partial(two_lives, jobs // 10, 4)})


def _resize(setting: Setting) -> AbstractContextManager[Sides]:
    # Even the tiny job is one that the operator treats as large.
    pods = LARGE_JOB_PODS + 20 if setting.tiny else 1000
    smaller = {} if setting.tiny else {f"{each} pods": Loss(each) for each in (64, 256)}
    return shrinking_jobs({OURS: Loss(pods), KILLED: Loss(pods, notice=False), **smaller})


LARGE_RESIZE = Case(
    "resize",
    "The operator's share when a job of 1,000 simulated pods loses one",
    _resize,
    [Target(RESIZE, "at most", 5), Target(RESIZE, "at most", 5, side=KILLED)],
)
MANY_JOBS = Case(
    "many-jobs",
    "1,000 jobs of 4 pods",
    _many_jobs,
    [
        Target(TIME, "at most", 0.25, peer=DEFAULT),
        Target(TIME, "at most", 1.25, peer=LIFTED),
        Target(TIME, "at most", 1.0, peer=SAME_PODS),
        Target(MEMORY, "at most", 250),
    ],
)
LARGE_JOB = Case("large-job", "One job of 512 pods", _large_job, [Target(TIME, "at most", 1.25, peer=LIFTED)])
GROWTH = Case(
    "growth",
    "The operator from 100 to 1,000 jobs, with a start and a restart",
    _growth,
    [Target(CPU, "at most", 10, peer=TENTH), Target(MEMORY, "at most", 10, peer=TENTH)],
)
