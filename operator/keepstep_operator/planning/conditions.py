"""Conditions, and the phase that sums them up."""

from datetime import datetime

from keepstep_operator.planning.reasons import ConditionType
from keepstep_operator.resource.status import Condition, Phase, Status


def find_condition(status: Status, kind: ConditionType) -> Condition | None:
    return next((each for each in status.conditions if each.type == kind), None)


def holds(status: Status, kind: ConditionType) -> bool:
    return any(each.type == kind and each.status == "True" for each in status.conditions)


def is_over(status: Status) -> bool:
    return holds(status, ConditionType.SUCCEEDED) or holds(status, ConditionType.FAILED)


def set_condition(
    status: Status, kind: ConditionType, value: bool, reason: str, message: str, now: datetime
) -> bool:
    """Returns whether the condition is new or has flipped."""
    old = find_condition(status, kind)
    new = Condition(
        type=kind,
        status="True" if value else "False",
        reason=reason,
        message=message,
        last_transition_time=now.replace(microsecond=0),
        observed_generation=status.observed_generation,
    )
    if old is None:
        status.conditions.append(new)
        return True
    if old.status == new.status:
        new.last_transition_time = old.last_transition_time
    status.conditions[status.conditions.index(old)] = new
    return old.status != new.status


def phase_of(status: Status) -> Phase:
    if holds(status, ConditionType.SUCCEEDED):
        return "Succeeded"
    if holds(status, ConditionType.FAILED):
        return "Failed"
    if holds(status, ConditionType.RUNNING):
        return "Running"
    return "Restarting" if any(each.start_time for each in status.attempts[:-1]) else "Pending"
