"""Jobs and sweeps, a line for each."""

from collections.abc import Sequence

from keepstep_client.status import JobStatus, SweepStatus
from keepstep_client.text import age, fraction, table


def of_jobs(jobs: Sequence[JobStatus], *, namespaces: bool, headless: bool) -> str:
    header = ["NAMESPACE", "NAME", "PHASE", "WORKERS", "STEP", "LOSS", "CHECKPOINT", "RESTARTS", "AGE"]
    rows: list[Sequence[object]] = [
        [
            *(job.namespace, job.name, job.phase, workers_of(job), fraction(job.step, job.total_steps)),
            f"{job.metrics['loss']:.4g}" if "loss" in job.metrics else None,
            *(job.checkpoint and job.checkpoint.step, job.restarts, age(job.created)),
        ]
        for job in jobs
    ]
    return table(row[not namespaces :] for row in (rows if headless else [header, *rows]))


def workers_of(job: JobStatus) -> str:
    return f"{job.workers_now}/{job.workers}" if job.min_workers and not job.is_over else str(job.workers)


def of_sweeps(sweeps: Sequence[SweepStatus], *, namespaces: bool, headless: bool) -> str:
    header = ["NAMESPACE", "NAME", "PHASE", "ENDED", "BEST", "VALUE", "AGE"]
    rows: list[Sequence[object]] = [
        [
            *(sweep.namespace, sweep.name, sweep.phase),
            f"{sweep.raw.get('status', {}).get('ended', 0)}/{sweep.total}",
            *((best.job, f"{best.value:.6g}") if (best := sweep.best) else (None, None)),
            age(sweep.created),
        ]
        for sweep in sweeps
    ]
    return table(row[not namespaces :] for row in (rows if headless else [header, *rows]))
