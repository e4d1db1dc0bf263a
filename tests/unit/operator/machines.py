"""The pods of the simulated cluster, and their scripts."""

import copy
from dataclasses import dataclass, replace

from keepstep.protocol import names
from keepstep.protocol.records import Report
from keepstep_operator.planning.observed.pods import read_pod

CODES = {"Finished": 0, "Stopped": 75, "PeerLost": 76, "Failed": 1, "Killed": 137, "OOMKilled": 137}
# Of the whole container, so that the launcher says nothing.
KILLS = {"kill": "Killed", "oom": "OOMKilled"}


@dataclass
class Script:
    resumed: int
    step: int
    checkpoint: str | None = None
    first_step_time: float | None = None
    last_step_time: float | None = None
    hang: str | None = None


class Machine:
    """One pod, as it really is."""

    def __init__(self, manifest, uid, *, library):
        self.raw = {**copy.deepcopy(manifest), "status": {"phase": "Pending"}}
        self.raw["metadata"]["uid"] = uid
        # As the API server lists it, and with the assignment that its agent was sent, if that is newer.
        self.listed = self.seen = read_pod(self.raw)
        # That assignment, and the operator that has the key.
        self.sent = self.operator = None
        self.name, self.uid, self.attempt = self.seen.name, uid, self.seen.attempt
        self.is_trainer = self.seen.slot.role != names.EVALUATOR
        self.can_wait = library and self.seen.has_launcher and self.is_trainer
        self.script = self.cut_at = None
        # How its script has ended, which the kubelet may have yet to tell, and the step that is on its way.
        self.outcome = self.ended_at = self.uploading = None
        # The save that ended its attempt, and an earlier attempt's upload as (attempt, step).
        self.offered = self.backlog = None
        # The launcher's side: the assignment that it last read, and its promise.
        self.told, self.promised, self.ready, self.lingers = self.seen.assignment, None, False, False

    @property
    def is_alive(self):
        return self.outcome is None and self.cut_at is None

    def report(self):
        if (script := self.script) is None:
            return Report(attempt=self.attempt, stored=self.backlog is None)
        activities = {"Finished": "Exited", "Failed": "Raised", "Stopped": "Stopped", "PeerLost": "PeerLost"}
        return Report(
            attempt=self.attempt,
            activity=activities.get(self.outcome, "Training"),
            resumed_step=script.resumed,
            stored=self.uploading is None and self.backlog is None,
            can_wait=self.can_wait,
            **{name: value for name, value in vars(script).items() if name != "resumed"},
        )

    def live_report(self):
        report = replace(self.report(), successor=self.promised, ready=self.ready)
        if self.outcome in KILLS.values():
            return replace(report, was_killed=True)
        if not (self.ended_at and self.seen.has_launcher):
            return report
        report = replace(report, offered_step=None if self.backlog else self.offered)
        return replace(
            report, outcome=self.outcome, pending_exit_code=CODES[self.outcome] if self.lingers else None
        )
