"""Gets assignments to their pods: a restart's steps straight to the agent, and all others as annotations.

What was sent directly is in no object of the API. The next operator sees an older annotation, and sends anew
what status calls for. It has other keys, so that goes as an annotation, and outranks all before it.
"""

import hmac
import secrets
from collections.abc import Awaitable, Iterator, Sequence
from itertools import count

from keepstep.protocol.names import ASSIGNMENT_ANNOTATION
from keepstep.protocol.records import Action, Assignment, checksum_of
from keepstep.protocol.stamps import Stamp, add_stamp, lock_of
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.runtime.kube.api import Api
from keepstep_operator.runtime.kube.pods import patch_pod
from keepstep_operator.runtime.watches.agents import AgentPoller
from keepstep_operator.runtime.watches.asking import Delivery
from keepstep_operator.runtime.watches.cache import Cache

_ORDER = {Action.PREPARE: 0, Action.START: 1, Action.STOP: 2}


class Assigner:
    def __init__(self, api: Api, cache: Cache, agents: AgentPoller) -> None:
        self._api, self._cache, self._agents = api, cache, agents
        self._secret, self._serials = secrets.token_bytes(), count(1)

    def undelivered(self, observed: Observed, decision: Decision) -> list[tuple[Pod, Assignment]]:
        """Those that an agent has not taken, and that the decision does not replace."""
        replaced = {pod.uid for pod, _ in decision.assign}
        pods = (pod for pod in observed.pods if self._agents.has_missed(pod) and pod.uid not in replaced)
        return [(pod, pod.assignment) for pod in pods if pod.assignment and not pod.gone]

    def send(self, assignments: Sequence[tuple[Pod, Assignment]]) -> Iterator[Awaitable[None]]:
        """Yields the requests to the API server, each made only when it is taken."""
        last, spelt = None, ""
        for pod, told in assignments:
            if told != last:  # a large job's pods share one, which lists them all
                last, spelt = told, told.to_json()
            # Each pod has its own, since a lost pod's address may have gone to a stranger.
            key = hmac.digest(self._secret, pod.uid.encode(), "sha256").hex()
            stamp = Stamp(lock_of(key), next(self._serials))
            text = add_stamp(spelt, stamp)
            if may_go_directly(pod, told) and self._agents.takes(pod, stamp.lock):
                self._cache.put_assignment(pod, told, checksum_of(text), annotated=False)
                self._agents.deliver(pod, Delivery(text, key))
            else:
                yield self._annotate(pod, told, text)

    async def _annotate(self, pod: Pod, told: Assignment, text: str) -> None:
        await patch_pod(self._api, pod, {ASSIGNMENT_ANNOTATION: text})
        self._cache.put_assignment(pod, told, checksum_of(text), annotated=True)
        self._cache.wake(pod.job_uid)


def may_go_directly(pod: Pod, told: Assignment) -> bool:
    """Only a step that is never taken back, or an old annotation could pass for what the pod has.

    Nor one that makes the pod exit, since its annotation must then show that it only obeyed.
    """
    goes_on = told.action == Action.START or (told.action == Action.STOP and told.keeps_pod)
    return goes_on and not pod.deleted and pod.assignment is not None and _step(told) > _step(pod.assignment)


def _step(told: Assignment) -> tuple[int, int, int]:
    return told.attempt, _ORDER.get(told.action, 0), told.successor or 0
