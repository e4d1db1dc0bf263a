"""The kinds of cause that end an attempt."""

from keepstep.protocol.status import PREEMPTIONS, Cause

FREE = PREEMPTIONS | {Cause.RESIZED, Cause.SPEC_CHANGED, Cause.SUSPENDED, Cause.UNSCHEDULABLE}
# What a frozen worker can look like.
FREEZES = frozenset({Cause.HUNG, Cause.PEER_LOST})
# No other attempt would fare better.
FINAL = frozenset(
    {
        Cause.WARM_START_FAILED,
        Cause.RUN_TAKEN_OVER,
        Cause.STORAGE_UNSAFE,
        Cause.CODE_UNAVAILABLE,
        Cause.INPUT_UNAVAILABLE,
        Cause.INVALID_SPEC,
        Cause.START_DEADLINE_EXCEEDED,
        Cause.DEADLINE_EXCEEDED,
    }
)
