"""The operator's view of jobs and pods. Both are kept by the job's UID, so namesakes never mix."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from keepstep.protocol.records import Assignment, Report
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.resource.job import Metadata, TrainingJob


@dataclass
class _Entry:
    metadata: Metadata
    # None while it cannot be read.
    job: TrainingJob | None = None
    refusal: str | None = None
    # What its user is yet to be told.
    trouble: str | None = None


@dataclass(frozen=True)
class _Told:
    """A pod's assignment, where the watch has yet to bring it or never will."""

    assignment: Assignment
    checksum: int
    is_annotated: bool
    # The checksums of the annotations that it outranks. Any other is news.
    outranked: frozenset[int | None]

    @property
    def annotations(self) -> frozenset[int | None]:
        """The checksums of all that the watch may still bring."""
        return self.outranked | {self.checksum} if self.is_annotated else self.outranked


class Cache:
    """A job is in view while the pods of its namespace are followed, which only the leader does.

    Out of view it is not planned, for it would seem to have lost its pods.
    """

    def __init__(
        self, changed: Callable[[str], None], job_changed: Callable[[Metadata], None] = lambda _: None
    ) -> None:
        self._changed, self._job_changed = changed, job_changed
        self._entries: dict[str, _Entry] = {}
        self._uids: dict[tuple[str, str], str] = {}
        self._unfinished: set[str] = set()
        self._pods: dict[str, dict[str, Pod]] = {}
        self._reports: dict[str, Report] = {}
        self._told: dict[str, _Told] = {}
        self._lost_nodes: Mapping[str, str] = {}
        self._scopes: set[str | None] = set()

    @property
    def unfinished_jobs(self) -> int:
        return len(self._unfinished)

    def observe(self, uid: str) -> Observed | None:
        if (entry := self._entries.get(uid)) is None or entry.job is None:
            return None
        pods = [
            self._as_on_its_node(pod)
            for pod in self._pods.get(uid, {}).values()
            if pod.namespace == entry.metadata.namespace  # a pod anywhere can name any UID as its owner
        ]
        reports = {pod.uid: self._reports[pod.uid] for pod in pods if pod.uid in self._reports}
        return Observed(entry.job, pods, reports, entry.refusal, jobs=max(1, self.unfinished_jobs))

    def orphans(self, uid: str) -> list[Pod]:
        """The pods of a job that is deleted, or has not been listed yet."""
        pods = [] if self.knows(uid) else list(self._pods.get(uid, {}).values())
        return [pod for pod in pods if pod.namespace == pods[0].namespace]

    def in_view(self, uid: str) -> Metadata | None:
        entry = self._entries.get(uid)
        return entry.metadata if entry and self._sees(entry.metadata.namespace) else None

    def jobs_in_view(self) -> list[TrainingJob]:
        """Called from the metrics' thread, hence the copy."""
        entries = self._entries.copy().values()
        return [job for entry in entries if (job := entry.job) and self._sees(job.metadata.namespace)]

    def unfinished_in_view(self) -> set[str]:
        return {uid for uid in self._unfinished if self.in_view(uid)}

    def nodes_in_use(self) -> set[str | None]:
        return {pod.node for pods in self._pods.values() for pod in pods.values()}

    def knows(self, uid: str) -> bool:
        return uid in self._entries

    def job(self, uid: str) -> TrainingJob | None:
        return entry.job if (entry := self._entries.get(uid)) else None

    def job_named(self, namespace: str, name: str) -> TrainingJob | None:
        return self.job(self._uids.get((namespace, name), ""))

    def pod(self, job_uid: str, uid: str) -> Pod | None:
        return self._pods.get(job_uid, {}).get(uid)

    def report(self, pod: Pod) -> Report | None:
        return self._reports.get(pod.uid)

    def known_jobs(self, scope: str | None) -> list[Metadata]:
        return [each.metadata for each in self._entries.values() if scope in (None, each.metadata.namespace)]

    def put_job(self, job: TrainingJob) -> None:
        self._put(job.metadata, job, None)

    def put_unreadable_job(self, metadata: Metadata, trouble: str) -> None:
        self._put(metadata, None, trouble)

    def drop_job(self, uid: str) -> None:
        """Its pods stay until they are gone, since Kueue may have to be told to let them go."""
        if entry := self._entries.pop(uid, None):
            del self._uids[entry.metadata.namespace, entry.metadata.name]
            self._unfinished.discard(uid)
            self.forget_gone(list(self._pods.get(uid, {}).values()))
            self.wake(uid)
            self._job_changed(entry.metadata)

    def put_pod(self, pod: Pod) -> None:
        """A pod that is gone stays until a pass has seen it, for the sake of its cause and last report."""
        known = self.pod(pod.job_uid, pod.uid)
        if (told := self._told.get(pod.uid)) and pod.assignment_checksum in told.outranked:
            pod = pod.told(told.assignment, told.checksum)
        elif told and not pod.gone:
            del self._told[pod.uid]
        if known != (pod := pod.recorded_in(known.recorded_attempt) if known else pod):
            self._pods.setdefault(pod.job_uid, {})[pod.uid] = pod
            self.wake(pod.job_uid)
        entry = self._entries.get(pod.job_uid)
        if entry is None or entry.metadata.namespace != pod.namespace:
            self.forget_gone([pod])

    def put_assignment(self, pod: Pod, assignment: Assignment, checksum: int, *, annotated: bool) -> None:
        """One that has just been sent. It wakes nobody."""
        if (known := self.pod(pod.job_uid, pod.uid)) is None or known.assignment_checksum == checksum:
            return
        earlier = self._told.get(pod.uid)
        outranked = earlier.annotations if earlier else frozenset([known.assignment_checksum])
        self._told[pod.uid] = _Told(assignment, checksum, annotated, outranked)
        self._pods[pod.job_uid][pod.uid] = known.told(assignment, checksum)

    def put_attempt(self, pod: Pod) -> None:
        """The pod has just been marked with it."""
        if known := self.pod(pod.job_uid, pod.uid):
            self._pods[pod.job_uid][pod.uid] = known.recorded_in(pod.attempt)

    def replace_pods(self, pods: Iterable[Pod], scope: str | None = None) -> None:
        """Take a fresh list. Whatever it lacks was deleted while nobody was watching."""
        listed = {pod.uid: pod for pod in pods}
        known = [
            pod for each in self._pods.values() for pod in each.values() if scope in (None, pod.namespace)
        ]
        if scope not in self._scopes:
            self._scopes.add(scope)
            for metadata in self.known_jobs(scope):
                self.wake(metadata.uid)
        gone = [replace(pod, gone=True) for pod in known if pod.uid not in listed]
        for pod in (*gone, *listed.values()):
            self.put_pod(pod)

    def drop_scope(self, scope: str | None) -> None:
        self._scopes.discard(scope)

    def keep_only_jobs(self) -> None:
        """For the end of a term. The next one begins as a new process would."""
        for held in (self._scopes, self._pods, self._reports, self._told):
            held.clear()
        self._lost_nodes = {}

    def forget_gone(self, pods: Iterable[Pod]) -> None:
        for pod in (each for each in pods if each.gone):
            self._reports.pop(pod.uid, None)
            self._told.pop(pod.uid, None)
            siblings = self._pods.get(pod.job_uid, {})
            siblings.pop(pod.uid, None)
            if not siblings:
                self._pods.pop(pod.job_uid, None)

    def put_lost_nodes(self, losses: Mapping[str, str]) -> None:
        changed, self._lost_nodes = losses.keys() ^ self._lost_nodes.keys(), losses
        for uid, pods in self._pods.items() if changed else ():
            if any(pod.node in changed for pod in pods.values()):
                self.wake(uid)

    def put_report(self, pod: Pod, report: Report | None) -> None:
        if not self.pod(pod.job_uid, pod.uid) or self.report(pod) == report:
            return
        if report is None:
            del self._reports[pod.uid]
        else:
            self._reports[pod.uid] = report
        self.wake(pod.job_uid)

    def put_refusal(self, uid: str, refusal: str | None) -> None:
        if entry := self._entries.get(uid):
            # Only the first one wakes the job: a text that differs each time must not make it spin.
            if refusal and not entry.refusal:
                self.wake(uid)
            entry.refusal = refusal

    def put_trouble(self, namespace: str, uid: str, trouble: str) -> None:
        if (entry := self._entries.get(uid)) and entry.metadata.namespace == namespace:
            entry.trouble = trouble
            self.wake(uid)

    def take_trouble(self, uid: str) -> str | None:
        entry = self._entries[uid]
        trouble = entry.trouble
        if entry.job:
            entry.trouble = None
        return trouble

    def wake(self, uid: str) -> None:
        if self._scopes:
            self._changed(uid)

    def wake_owners(self, pod_uids: set[str]) -> None:
        for uid in (uid for uid, pods in self._pods.items() if not pods.keys().isdisjoint(pod_uids)):
            self.wake(uid)

    def _put(self, metadata: Metadata, job: TrainingJob | None, trouble: str | None) -> None:
        uid, name = metadata.uid, (metadata.namespace, metadata.name)
        # The watch lags behind the answers to our own writes.
        if known := self._entries.get(self._uids.get(name, "")):
            if int(metadata.resource_version) <= int(known.metadata.resource_version):
                return
            if known.metadata.uid != uid:
                self.drop_job(known.metadata.uid)
        entry = self._entries.setdefault(uid, _Entry(metadata))
        if trouble or entry.job is None:
            entry.trouble = trouble
        entry.metadata, entry.job, self._uids[name] = metadata, job, uid
        # A sweep leaves many that are suspended, and they cost neither polls nor writes.
        if job and not (job.status.is_over or job.status.is_suspended):
            self._unfinished.add(uid)
        else:
            self._unfinished.discard(uid)
        self.wake(uid)
        self._job_changed(metadata)

    def _as_on_its_node(self, pod: Pod) -> Pod:
        loss = self._lost_nodes.get(pod.node or "")
        return pod if loss is None else replace(pod, node_lost=True, node_loss=loss)

    def _sees(self, namespace: str) -> bool:
        return None in self._scopes or namespace in self._scopes
