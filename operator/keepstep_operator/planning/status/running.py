"""Whether an attempt trains, whether its progress is known, and the phase that sums the conditions up."""

from datetime import datetime, timedelta

from keepstep.protocol.records import Activity, Report
from keepstep.protocol.status import ConditionType, Reason
from keepstep_operator.manifests import mesh
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.observed.pods import Pod, Remark
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Phase, Status

# A script without the library never says that it trains, and neither does an agent that is out of reach.
PRESUMED_AFTER = timedelta(seconds=15)

RUNS = (Reason.STARTED, Reason.FINISHING, Reason.HANDING_OVER, Reason.AWAITING_EVALUATOR)
BACKS_OFF = (Reason.BACKING_OFF, Reason.LETTING_GO)

STARTING = Remark(Reason.STARTING, "The pods are starting.")
_PREPARING = Remark(Reason.STARTING, "The script has started, and has not begun to train.")


def set_running(status: Status, remark: Remark, now: datetime) -> None:
    status.set_condition(ConditionType.RUNNING, remark.reason in RUNS, remark.reason, remark.message, now)


def note_training(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    status, attempt, report = job.status, job.status.attempts[-1], observed.leaders_report(job)
    if attempt.training_time and report and report.activity and not _trains(report):
        # It was only slow to reach `init`, and passed for a script without the library.
        status.training_time = None if status.training_time == attempt.training_time else status.training_time
        attempt.training_time = None
    under_way = attempt.start_time and not (attempt.stop_time or attempt.end_time or attempt.training_time)
    if under_way and judge_running(job, observed, decision, now).reason in RUNS:
        attempt.training_time = now.replace(microsecond=0)
        status.training_time = status.training_time or attempt.training_time
    # It may have trained and ended while nobody watched.
    if status.start_time and attempt.first_step_time and attempt.first_step_time >= status.start_time:
        status.training_time = status.training_time or attempt.first_step_time


def judge_running(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Remark:
    pods = observed.pods_of(job.status.attempt)
    done = job.status.attempts[-1].finished or ()
    if str(job.leader) in done and (late := [each for each in pods.values() if each.trainer_running]):
        return Remark(Reason.STARTED, f"{job.leader} has finished, and {late[0].slot} has not.")
    for pod in (each for each in pods.values() if each.exit is None):
        report = observed.report_of(pod)
        if report and report.preparing:
            return why_late(pod, observed)
        if report and report.resumed_step is None:
            message = report.storage_error or "The workers are looking for a checkpoint."
            return Remark(Reason.RESTORING, message + _why_held_back(pod))
        if not pod.trainer_running:
            return why_late(pod, observed)
    leader = pods.get(job.leader)
    if waiting := _awaited(job.status, leader, observed, decision, now) if leader else _PREPARING:
        return waiting
    if pods and all(pod.exit for pod in pods.values()):
        cause = "its last upload is under way, or a sidecar that is no init container keeps the pod running"
        held = next(pod.slot for pod in sorted(pods.values(), key=lambda each: each.ended))
        return Remark(Reason.FINISHING, f"{held} has exited, but {cause}.")
    return Remark(Reason.STARTED, "The job trains." if job.is_elastic else "All workers run.")


def why_late(pod: Pod, observed: Observed) -> Remark:
    if obstacle := observed.obstacle_of(pod):
        # Any scheduler or runtime may have chosen that word, and it must not pass for a state of ours.
        is_ours = obstacle.reason in (*BACKS_OFF, Reason.STOPPING)
        return Remark(Reason.STARTING if is_ours else obstacle.reason, f"{pod.slot}: {obstacle.message}")
    if preparation := observed.preparation_of(pod):
        trouble = (report := observed.report_of(pod)) and report.storage_error
        return Remark(Reason.PREPARING, f"{pod.slot} {preparation}. {trouble or ''}".rstrip())
    return Remark(STARTING.reason, STARTING.message + _why_held_back(pod))


def judge_progress(
    job: TrainingJob, observed: Observed, stall: str | None, decision: Decision, now: datetime
) -> None:
    status, kind = job.status, ConditionType.PROGRESSING
    leader = observed.leader_of(job)
    if status.handover_until:
        return
    if leader is None or status.attempts[-1].end_time or not status.holds(ConditionType.RUNNING):
        status.drop_condition(kind)
    elif stall:
        if status.set_condition(kind, False, Reason.NO_PROGRESS, stall, now):
            decision.events.append(Event(Reason.NO_PROGRESS, stall, warning=True))
    elif (report := observed.report_of(leader)) and report.activity:
        status.set_condition(kind, True, Reason.REPORTING, "The script reports its steps.", now)
    elif report:
        message = "Progress is unknown, since only the keepstep library reports steps."
        status.set_condition(kind, None, Reason.NO_LIBRARY, message, now)
    elif leader.agent_crash:
        status.set_condition(kind, None, Reason.AGENT_CRASHED, f"{leader.slot}: {leader.agent_crash}.", now)
    elif leader.uid not in observed.unasked:
        message = (
            f"Progress is unknown, since {leader.slot} gives the operator no valid answer on port "
            f"{leader.ports.agent}. The job runs and restarts all the same. Is there a NetworkPolicy, "
            "a firewall or a service mesh in the way?"
        )
        status.set_condition(kind, None, Reason.AGENT_UNREACHABLE, message, now)


def _awaited(
    status: Status, leader: Pod, observed: Observed, decision: Decision, now: datetime
) -> Remark | None:
    attempt, report = status.attempts[-1], observed.report_of(leader)
    if report and report.activity:
        return None if _trains(report) else _PREPARING
    if leader.exit or status.holds(ConditionType.RUNNING):
        return None
    if report is None and leader.uid in observed.unasked:
        known = status.condition(ConditionType.RUNNING)
        same = known and known.reason == Reason.RESTORING
        return Remark(known.reason, known.message) if known and same else _PREPARING
    has_library = any(each.spec_hash == attempt.spec_hash and each.last_step for each in status.attempts)
    if (report and has_library) or decision.wait_until((attempt.start_time or now) + PRESUMED_AFTER, now):
        return _PREPARING
    return None


def _why_held_back(pod: Pod) -> str:
    """A sentence to append, or nothing. With a launcher, a mesh's proxy does not wait for the restore."""
    if not pod.classic_proxy or pod.has_launcher or pod.trainer_running:
        return ""
    cause = f"{pod.slot}'s agent cannot reach the store until {pod.classic_proxy} runs, which waits for it"
    return f" If this lasts, {cause}: {mesh.CURE}."


def _trains(report: Report) -> bool:
    """A script may also run a loop that is no stage, and only log."""
    return report.activity != Activity.STARTING or bool(report.metrics)


def sum_up(status: Status, now: datetime) -> None:
    """Stalled and Reconciling are what GitOps tools read. They are there only while they hold."""
    status.phase = _phase_of(status)
    running = status.condition(ConditionType.RUNNING)
    for kind, applies in (
        (ConditionType.STALLED, status.phase == "Failed"),
        (ConditionType.RECONCILING, status.phase in ("Pending", "Restarting")),
    ):
        if applies and running:
            status.set_condition(kind, True, running.reason, running.message, now)
        else:
            status.drop_condition(kind)


def _phase_of(status: Status) -> Phase:
    if status.is_over:
        return "Succeeded" if status.holds(ConditionType.SUCCEEDED) else "Failed"
    if status.holds(ConditionType.RUNNING):
        return "Running"
    if status.is_suspended:
        return "Suspended" if status.holds(ConditionType.SUSPENDED) else "Pending"
    return "Restarting" if status.attempts[-1].stop_time or status.has_run_before else "Pending"
