"""Carries what the pods report into status: their steps, and what they have stored.

Ids have a fixed width, so of two URLs of a kind the greater is the newer.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from keepstep.protocol import curves
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Goal, Output, Report, Score
from keepstep_operator.manifests import naming
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.reasons import FREEZES
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import (
    Attempt,
    BestCheckpoint,
    Checkpoint,
    JobCheckpoint,
    Link,
    Progress,
    Status,
)


def record_progress(job: TrainingJob, observed: Observed) -> None:
    status = job.status
    attempts = {attempt.number: attempt for attempt in status.attempts}
    leaders = {(attempt.number, job.members_of(attempt)[0]) for attempt in status.attempts}
    pods = sorted(
        observed.trainers, key=lambda each: (each.attempt, (each.attempt, each.slot) not in leaders)
    )
    for pod, report in observed.reports_of(pods):
        if (attempt := attempts.get(pod.attempt)) is None:
            continue
        leads = (pod.attempt, pod.slot) in leaders
        if report.activity and leads:
            attempt.can_wait = report.can_wait or None
        if leads:
            _record_measurements(job, {**(status.measurements or {}), **report.measurements})
        if attempt.resumed_step is None:
            attempt.resumed_step = report.resumed_step
        _record_step(job, attempt, report, leader=leads)
    for _, report in observed.reports_of(observed.evaluators):
        _record_scores(job, report)
    _count_lost_steps(status.attempts)


def _record_scores(job: TrainingJob, report: Report) -> None:
    """An evaluator that was replaced knows only the checkpoints that it has scored itself."""
    status, objective = job.status, job.spec.objective
    _record_measurements(job, {**report.measurements, **(status.measurements or {})})
    if objective and status.progress and (new := curves.parse(report.curves.get(objective.metric, ""))):
        known = status.progress.curves or {}
        earlier = [each for each in curves.parse(known.get(objective.metric, "")) if each[0] < new[0][0]]
        # Thinned in a way that the same report, seen again, does not change.
        earlier = earlier[::2] if len(earlier) > curves.MOST_POINTS // 2 else earlier
        new = [*new[:-1:2], new[-1]] if len(earlier) + len(new) > curves.MOST_POINTS + 1 else new
        curve = " ".join(curves.point(*each) for each in (*earlier, *new))
        status.progress.curves = {**known, objective.metric: curve}


def _record_measurements(job: TrainingJob, known: Mapping[str, str]) -> None:
    objective = job.spec.objective
    wanted = map(str, (objective.report_at if objective else None) or ())
    job.status.measurements = {number: known[number] for number in wanted if number in known} or None


def _record_step(job: TrainingJob, attempt: Attempt, report: Report, *, leader: bool) -> None:
    # The objective's curve may be the evaluator's.
    status, objective = job.status, job.spec.objective and job.spec.objective.metric
    if report.step is None:
        return
    known = -1 if attempt.last_step is None else attempt.last_step
    if report.step < known or (report.step == known and not leader):
        return
    attempt.last_step = report.step
    attempt.first_step_time = attempt.first_step_time or _time(report.first_step_time)
    attempt.last_step_time = _time(report.last_step_time)
    if not any(each.number > attempt.number and each.last_step is not None for each in status.attempts):
        # Only the leader's logs count, as in the stored history.
        metrics = report.metrics if leader or status.progress is None else status.progress.metrics
        curves_by_name = (status.progress and status.progress.curves) or {}
        if leader and report.curves:
            kept = {name: each for name, each in curves_by_name.items() if name == objective}
            curves_by_name = kept | report.curves
        status.progress = Progress(
            step=report.step, total_steps=report.total_steps, metrics=metrics, curves=curves_by_name or None
        )


def _count_lost_steps(attempts: list[Attempt]) -> None:
    resumed_later = None
    for attempt in reversed(attempts):
        if attempt.last_step is not None and resumed_later is not None:
            attempt.lost_steps = max(0, attempt.last_step - resumed_later)
        if attempt.resumed_step is not None:
            resumed_later = attempt.resumed_step


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(round(seconds, 3), UTC)


def record_results(job: TrainingJob, observed: Observed, now: datetime) -> None:
    status = job.status
    best, is_current = status.best_checkpoint, status.attempts[-1].spec_hash == naming.spec_hash(job)
    if best and is_current and not status.is_over and not _is_the_objective(job, best.metric, best.goal):
        status.best_checkpoint = None
    pods = [*sorted(observed.trainers, key=lambda each: each.attempt), *observed.evaluators]
    reports, run_url = observed.reports_of(pods), job.run_url
    for pod, report in reports:
        if run_url:
            _record_latest(status, run_url, pod, report, now)
            _record_best(job, run_url, report)
            _record_outputs(status, run_url, pod, report)
        if (source := status.warm_start_source) and (first := CheckpointId.parse(report.warm_start or "")):
            status.warm_started_from = Checkpoint(step=first.step, url=f"{source.url}/{first.folder}")
    first_writer = max((report.first_writer for _, report in reports), default=0)
    for stored in filter(None, (status.checkpoint, status.best_checkpoint)):
        if (name := CheckpointId.parse(stored.id)) and name.writer < first_writer:
            stored.inherited = True


def link_logs(job: TrainingJob, observed: Observed) -> None:
    evaluator = job.status.evaluator
    attempts = [*job.status.attempts, *(evaluator.attempts if evaluator else [])]
    blamed = {(each.pod, each.number): each for each in attempts}
    hung = {each.number: each for each in job.status.attempts if each.cause in FREEZES}
    for pod, report in observed.reports_of(observed.pods) if job.run_url else ():
        if (pod.name, pod.attempt) in blamed and Output.LOG in report.outputs:
            blamed[pod.name, pod.attempt].log_url = f"{job.run_url}/{report.outputs[Output.LOG]}"
        if pod.slot != naming.EVALUATOR and pod.attempt in hung and Output.STACKS in report.outputs:
            hung[pod.attempt].stacks_url = f"{job.run_url}/{report.outputs[Output.STACKS]}"


def _record_outputs(status: Status, run_url: str, pod: Pod, report: Report) -> None:
    status.history = _newer(status.history, run_url, report.outputs.get(Output.HISTORY))
    status.tensorboard = _newer(status.tensorboard, run_url, report.outputs.get(Output.TENSORBOARD))
    # With neither launcher nor library, the agent stores what a script leaves however that ended.
    if pod.has_launcher or report.activity or pod.finished:
        status.model = _newer(status.model, run_url, report.outputs.get(Output.MODEL))


def _record_latest(status: Status, run_url: str, pod: Pod, report: Report, now: datetime) -> None:
    if checkpoint := CheckpointId.parse(report.checkpoint or ""):
        url = f"{run_url}/{checkpoint.folder}"
        if status.checkpoint is None or url > status.checkpoint.url:
            status.checkpoint = JobCheckpoint(step=checkpoint.step, url=url)
            own = pod.slot != naming.EVALUATOR and checkpoint.step != report.resumed_step
            for attempt in (each for each in status.attempts if own and each.number == pod.attempt):
                attempt.checkpoint_time = now.replace(microsecond=0)


def _record_best(job: TrainingJob, run_url: str, report: Report) -> None:
    old, checkpoint = job.status.best_checkpoint, CheckpointId.parse(report.best_checkpoint or "")
    # A pod may be from before an edit, and an agent of 0.2.0 begins by the objective of the run's last job.
    if checkpoint is None or not _is_the_objective(job, report.best_metric, report.best_goal):
        return
    new = BestCheckpoint(
        step=checkpoint.step,
        url=f"{run_url}/{checkpoint.folder}",
        metric=report.best_metric,
        goal="Maximize" if report.best_goal == Goal.MAXIMIZE else "Minimize",
        value=report.best_value,
    )
    # Of equals the older wins, as it does when the agent prunes.
    if old is None or (old.metric, old.goal) != (new.metric, new.goal) or _rank(new) < _rank(old):
        job.status.best_checkpoint = new


def _is_the_objective(job: TrainingJob, metric: str, goal: str) -> bool:
    """Where the spec has none, the script may."""
    objective = job.spec.objective
    return objective is None or (objective.metric, objective.goal) == (metric, goal)


def _rank(best: BestCheckpoint) -> tuple[float, str]:
    return Score({best.metric: best.value}, best.metric, best.goal).cost or 0.0, best.url


def _newer(known: Link | None, run_url: str, path: str | None) -> Link | None:
    if path is None or (known and known.url >= f"{run_url}/{path}"):
        return known
    return Link(url=f"{run_url}/{path}")
