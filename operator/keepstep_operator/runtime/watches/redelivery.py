"""Has the kubelet write a pod's assignment again, if the file is still an earlier one.

A kubelet overlooks a change that arrives while it refreshes the volume for the change before. Its own next
look comes 60 to 90 s later, but any other change to the pod makes it look at once.
"""

import logging
import time
from dataclasses import dataclass

from keepstep.protocol.records import Report
from keepstep_operator.manifests.naming import REDELIVERED_ANNOTATION
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.runtime import metrics
from keepstep_operator.runtime.kube.api import TRANSIENT_ERRORS, Api
from keepstep_operator.runtime.kube.pods import patch_pod
from keepstep_operator.runtime.logs import ErrorLog

# A kubelet takes 0.2 s, and up to a second more soon after another change. Each try waits twice as long.
FIRST_SECONDS = 1.4

logger = logging.getLogger(__name__)
_error_log = ErrorLog(logger, "Delivering an assignment again")


def is_behind(pod: Pod, report: Report | None) -> bool:
    """The volumes of a pod that is being deleted are no longer refreshed."""
    has_another = report is not None and report.assignment_checksum not in (None, pod.assignment_checksum)
    return has_another and not pod.deleted


@dataclass
class Redelivery:
    """For one pod."""

    _api: Api
    _checksum: int | None = None
    _since: float = 0
    _wait: float = FIRST_SECONDS

    async def check(self, pod: Pod, report: Report | None, asked_at: float) -> None:
        """`pod` is as it was when its agent was asked."""
        if pod.assignment_checksum != self._checksum:
            self._checksum, self._since, self._wait = pod.assignment_checksum, asked_at, FIRST_SECONDS
        if not is_behind(pod, report) or time.monotonic() - self._since < self._wait:
            return
        self._since, self._wait = time.monotonic(), 2 * self._wait
        try:
            await patch_pod(self._api, pod, {REDELIVERED_ANNOTATION: f"{time.time():.1f}"})
        except TRANSIENT_ERRORS as error:
            metrics.ERRORS.labels("api").inc()
            _error_log.failed(error)
        else:
            _error_log.recovered()
