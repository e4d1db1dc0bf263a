"""A cluster in miniature for the planner: an API server, kubelets, scripts, a store and a lagging cache.

It knows the truth, such as which step is stored and what was done to the job, and holds the operator to it.
"""

from collections import Counter, deque
from dataclasses import replace
from datetime import timedelta

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_operator.manifests.naming import LAST_ATTEMPT_ANNOTATION, RELEASED_ANNOTATION
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.observed.pods import read_pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.planner import plan
from keepstep_operator.resource.status import Status
from keepstep_operator.runtime.reconcile.assigning import may_go_directly
from tests.unit.operator.builders import SETTINGS, START
from tests.unit.operator.machines import CODES, KILLS, Machine, Script

LAST_STEP = 360
STEPS_PER_TICK = 30
SAVE_EVERY = 60
TICK = timedelta(seconds=10)
NODE_MISSED_AFTER = timedelta(seconds=50)


class Simulation:
    def __init__(self, job, *, reachable, can_wait):
        self.job, self.reachable, self.can_wait, self.now = job, reachable, can_wait, START
        self.machines, self.made = {}, 0
        self.stored, self.room = 0, 99
        self.events = []
        # Those that the job has been through, by the passes whose status was written.
        self.states = []
        # The truth: what befell each attempt, and which ones trained to the end.
        self.befell, self.trained_out, self.started = {}, set(), Counter()
        self.resumed, self.sizes, self.broken = {}, {}, set()
        self.leaders = {}
        # The pods that were cut off. That lasts, so a newcomer may bring it into any later attempt.
        self.cut = set()
        # By attempt, the upload from whose files it began.
        self.ahead = {}
        self.restart_operator()

    # The operator.

    def restart_operator(self):
        self.cached_job, self.backlog = self.job, deque()
        self.cache = {each.uid: each.listed for each in self.machines.values()}
        self.reports, self.asked = {}, set()
        self.operator, self.told, self.recorded = object(), {}, {}

    def catch_up(self, events=None):
        for _ in range(len(self.backlog) if events is None else min(events, len(self.backlog))):
            pod = self.backlog.popleft()
            self.cache[pod.uid] = pod
        if events is None:
            self.cached_job = self.job

    def poll(self):
        for machine in self.machines.values():
            if not machine.seen.terminal:  # the watch tells of that before a silence means anything
                self.asked.add(machine.uid)
            if machine.cut_at and self.now - machine.cut_at >= TICK:
                self.reports.pop(machine.uid, None)
            elif self.reachable and machine.seen.ip and not (machine.cut_at or machine.seen.terminal):
                self.reports[machine.uid] = machine.live_report()

    def reconcile(self, writes=None):
        """With `writes`, the operator dies after that many."""
        unasked = {uid for uid, pod in self.cache.items() if pod.ip} - self.asked
        pods = [pod.told(self.told[uid], 0) if uid in self.told else pod for uid, pod in self.cache.items()]
        pods = [pod.recorded_in(self.recorded.get(pod.uid, 0)) for pod in pods]
        observed = Observed(self.cached_job, pods, dict(self.reports), unasked=unasked)
        decision = plan(observed, SETTINGS, self.now)
        if decision != Decision(wake_at=decision.wake_at) and self.cached_job is not self.job:
            self.cached_job = self.job  # a conflict
            return decision
        actions = [(self._record_attempt, pod) for pod in decision.record_attempt]
        actions += [(self._write, decision)] if decision.status else []
        actions += [(self._assign, *each) for each in decision.assign]
        actions += [(self._delete, pod) for pod in decision.delete]
        actions += [(self._halt, pod, {}) for pod in decision.halt]
        actions += [(self._halt, pod, {RELEASED_ANNOTATION: "true"}) for pod in decision.release]
        actions += [(self._create, manifest) for manifest in decision.create]
        for action, *arguments in actions[:writes]:
            action(*arguments)
        self.cache = {uid: pod for uid, pod in self.cache.items() if not pod.gone}
        if writes is not None:
            self.restart_operator()
        return decision

    def _write(self, decision):
        status = Status.model_validate(decision.status.to_api())
        self.job = self.cached_job = self.job.model_copy(update={"status": status})
        self.events += decision.events
        assert self.states[-1:] in ([], decision.states[:1])
        self.states[-1:] = decision.states

    def _find(self, pod):
        return [each for each in self.machines.values() if each.uid == pod.uid]

    def _assign(self, pod, assignment):
        if assignment.action == "Start":
            busy = [each for each in self.scripts() if each.outcome is None or each.uploading is not None]
            earlier = [each for each in busy if each.attempt < assignment.attempt and not each.cut_at]
            earlier = [it for it in earlier if not (it.offered and assignment.makes_leader(it.seen.slot))]
            assert not earlier or pod.slot.role == names.EVALUATOR, "an earlier attempt could still save"
        self.told[pod.uid] = assignment
        for machine in self._find(pod):
            takes_it = machine.operator is self.operator and pod.uid in self.reports and not machine.cut_at
            machine.sent = assignment if takes_it and may_go_directly(pod, assignment) else None
            if not machine.sent:
                machine.raw["metadata"]["annotations"][names.ASSIGNMENT_ANNOTATION] = assignment.to_json()
                machine.operator = self.operator
            self._publish(machine)

    def _record_attempt(self, pod):
        self.recorded[pod.uid] = pod.attempt
        for machine in self._find(pod):
            machine.raw["metadata"]["annotations"][LAST_ATTEMPT_ANNOTATION] = str(pod.attempt)
            self._publish(machine)

    def _delete(self, pod):
        for machine in self._find(pod):
            self._mark_deleted(machine)

    def _halt(self, pod, annotations):
        for machine in self._find(pod):
            machine.raw["spec"]["activeDeadlineSeconds"] = 1
            machine.raw["metadata"]["annotations"] |= annotations
            self._publish(machine)

    def _create(self, manifest):
        assert not self.job.spec.suspend, "a suspended job got a pod"
        if manifest["metadata"]["name"] not in self.machines:
            self.made += 1
            machine = Machine(manifest, f"uid-{self.made}", library=self.can_wait)
            self.machines[machine.name] = machine
            self._publish(machine)

    # The API server.

    def _publish(self, machine):
        machine.listed = read_pod(machine.raw)
        machine.seen = machine.listed.told(machine.sent, 0) if machine.sent else machine.listed
        self.backlog.append(machine.listed)

    def _mark_deleted(self, machine):
        deadline = (self.now + timedelta(seconds=30)).isoformat()
        machine.raw["metadata"].setdefault("deletionTimestamp", deadline)
        self._publish(machine)
        if machine.seen.terminal or not machine.seen.node:
            self._remove(machine)

    def _remove(self, machine):
        del self.machines[machine.name]
        self.backlog.append(replace(machine.listed, gone=True))

    def edit(self, change):
        self.job = self.job.model_copy(deep=True)
        self.job.metadata.generation += 1
        change(self.job.spec)

    # What can befall a pod.

    def befall(self, machine, fault):
        if machine.cut_at or machine.seen.deleted or machine.seen.terminal:
            return
        is_warming_up = (
            machine.seen.is_newcomer and machine.seen.node and machine.is_alive and fault != "hang"
        )
        has_script = machine.script and (machine.is_alive or fault in ("force", "cut"))
        if not (fault == "evict" or has_script or is_warming_up):
            return
        if machine.is_trainer:
            self._note_fault(machine, fault)
        if fault == "evict":
            condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
            machine.raw["status"].setdefault("conditions", []).append(condition)
            self._mark_deleted(machine)
        elif fault == "force":
            self._remove(machine)
        elif fault == "cut":
            machine.cut_at = self.now
            self.cut.add(machine.name)
        elif fault == "hang":
            machine.script.hang = "made no progress"
        else:
            machine.outcome = KILLS.get(fault, "Failed")

    def _note_fault(self, machine, fault):
        status = self.job.status
        attempts = {machine.attempt, status.attempt if machine.name in status.kept_pods else None}
        hit, told = {machine.attempt}, machine.seen.assignment
        # It has promised to stay while a cause is sought, and the operator may yet take its word.
        attempts |= {told.successor} if told and told.action == "Stop" else set()
        if machine.seen.is_newcomer:
            hit = {status.attempt} if machine.name in status.kept_pods else set()
            # The operator may yet take it for ready, and make it a member.
            attempts = {status.attempt, status.next_attempt}
        self.broken |= hit if fault in ("crash", "cut", "force", *KILLS) else set()
        for attempt in attempts:
            self.befell.setdefault(attempt, []).append(fault)

    def collect(self, machine):
        """As a drain removes a pod that has finished."""
        if machine.seen.terminal and machine.outcome == "Finished":
            if str(machine.seen.slot) not in (self.job.status.attempts[-1].finished or ()):
                self.befell.setdefault(machine.attempt, []).extend(["force"] * machine.is_trainer)
            self._remove(machine)

    # Scheduler, kubelet and launcher.

    def advance(self, machine):
        """Whatever the pod does next."""
        seen = machine.seen
        if machine.cut_at:
            self._miss(machine)
        elif seen.terminal:
            self._remove(machine) if seen.deleted else None
        elif not seen.node:
            self._schedule(machine)
        elif machine.outcome in KILLS.values():
            self._tell_end(machine)
        else:
            self._read_assignment(machine)
            self._wind_up(machine) if machine.outcome else self._supervise(machine)

    def _read_assignment(self, machine):
        if machine.seen.deleted:
            machine.promised, machine.ready = None, False
            return
        told = machine.told = machine.seen.assignment
        machine.promised, machine.ready = told.successor, told.successor == machine.promised is not None

    def _supervise(self, machine):
        seen, told = machine.seen, machine.told
        called_off = seen.halted or told.action == "Stop" or told.attempt > machine.attempt
        if called_off or (seen.deleted and not self._trains_on(machine)):
            self._stop(machine)
        elif not machine.script:
            self._start(machine) if told.action == "Start" else None
        elif machine.script.hang and seen.has_launcher:
            machine.outcome = "Failed"
        elif machine.script.hang:
            ended = {"terminated": {"exitCode": 1, "message": machine.report().to_json()}}
            agent = {"name": "keepstep-agent", "state": {"running": {}}, "lastState": ended}
            machine.raw["status"]["initContainerStatuses"] = [agent]
            self._publish(machine)
        else:
            self._notice_peers(machine)

    def _trains_on(self, machine):
        has_time = self.now + TICK < machine.seen.deletion_deadline
        is_answered = any(
            each.seen.assignment.successor for each in self._peers(machine) if not each.seen.deleted
        )
        is_new = self.now + 3 * TICK == machine.seen.deletion_deadline
        can = machine.can_wait and machine.told.may_hand_over and machine.script and self.trains(machine)
        return can and has_time and (is_answered or is_new)

    def _wind_up(self, machine):
        seen, told = machine.seen, machine.told
        if machine.ended_at is None:
            machine.ended_at = self.now
            fit = machine.can_wait and machine.script and not (machine.script.hang or seen.deleted)
            machine.lingers = bool(fit and told.may_stay and machine.outcome != "Finished")
        moves_on = told.attempt > machine.attempt and seen.has_launcher and not seen.deleted
        if moves_on and machine.offered and machine.uploading is not None and not machine.backlog:
            machine.backlog, machine.uploading = (machine.attempt, machine.uploading), None
        if machine.backlog and not moves_on:
            self._store_backlog(machine)
        elif machine.uploading is not None:
            is_slow = machine.offered and self.now - machine.ended_at < 2 * TICK and not seen.deleted
            None if is_slow else self._commit(machine, machine.uploading)
        elif seen.deleted or not seen.has_launcher:
            self._tell_end(machine)
        elif moves_on:
            machine.attempt, machine.lingers = told.attempt, False
            machine.script = machine.outcome = machine.ended_at = machine.offered = None
        elif told.successor is None:
            wait = (9 if told.action == "Stop" else 1) * TICK * (machine.lingers and told.may_stay)
            self._tell_end(machine) if self.now - machine.ended_at >= wait else None

    def _miss(self, machine):
        if not machine.seen.node_lost and self.now - machine.cut_at >= NODE_MISSED_AFTER:
            machine.raw["status"]["conditions"][0]["status"] = "False"
            self._publish(machine)

    def _schedule(self, machine):
        others = self.machines.values()
        if (
            sum(bool(each.seen.node) and not (each.seen.terminal or each.cut_at) for each in others)
            >= self.room
        ):
            unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            machine.raw["status"]["conditions"] = [unschedulable]
        else:
            machine.raw["spec"]["nodeName"] = "node"
            machine.raw["status"] = {
                "phase": "Running",
                "podIP": f"10.0.0.{machine.uid[4:]}",
                "conditions": [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")],
                "containerStatuses": [{"name": "trainer", "state": {"running": {}}}],
            }
        self._publish(machine)

    def _start(self, machine):
        resumed, told = self.stored, machine.told
        if (
            told.default_shards
            and machine.is_trainer
            and machine.attempt not in self.resumed
            and not told.makes_leader(machine.seen.slot)
        ):
            return  # it waits for the claim
        if machine.is_trainer:
            self.started[place := (machine.seen.slot, machine.attempt)] += 1
            assert self.started[place] == 1, "a slot was started twice in one attempt"
            self.sizes[machine.attempt] = sum(map(len, machine.told.cluster.values()))
            if machine.told.makes_leader(slot := machine.seen.slot):
                assert self.leaders.setdefault(machine.attempt, slot) == slot, "a second leader"
                if machine.backlog and machine.backlog[0] == max(self.resumed):
                    resumed, self.ahead[machine.attempt] = machine.backlog[1], machine.backlog
            resumed = self.resumed.setdefault(machine.attempt, resumed)
        machine.script = Script(resumed, resumed)

    def scripts(self):
        return [each for each in self.machines.values() if each.script and each.is_trainer]

    def _peers(self, machine):
        return [each for each in self.scripts() if each.attempt == machine.attempt and machine.is_trainer]

    def _stop(self, machine):
        """All that can hear of it stop at one step, and it is saved."""
        team = self._peers(machine)
        whole = team and all(each.is_alive and not each.script.hang for each in team)
        if machine.script and whole and machine.attempt not in self.trained_out:
            saver = min(team, key=lambda each: each.seen.deleted)
            saver.uploading = saver.script.step
            saver.offered = saver.uploading if saver.told.default_shards else None
            for each in team:
                each.outcome = "Stopped"
        machine.outcome = "Stopped"

    def _notice_peers(self, machine):
        if not machine.is_trainer:
            machine.outcome = "Finished" if self.trained_out else None
        elif machine.attempt in self.trained_out:
            machine.outcome = "Finished"
        elif machine.attempt in self.broken:
            # Some scripts catch it, and some just die of it.
            machine.outcome = "PeerLost" if machine.seen.slot.number % 2 else "Failed"

    def _tell_end(self, machine):
        code = CODES[machine.outcome]
        report, status = machine.report(), machine.raw["status"]
        ended = {"exitCode": code, "finishedAt": self.now.isoformat()}
        if machine.outcome in KILLS.values():
            ended["reason"] = machine.outcome
        elif machine.seen.has_launcher:
            ended["message"] = replace(report, outcome=machine.outcome).to_json()
        else:
            # This script traps SIGTERM, and its agent has heard nothing from the library.
            trapped = machine.outcome == "Stopped" and (machine.seen.deleted or machine.seen.halted)
            ended["exitCode"] = 0 if trapped else code
            message = replace(report, activity=None if trapped else report.activity).to_json()
            state = {"terminated": {"exitCode": 0, "message": message}}
            status["initContainerStatuses"] = [{"name": "keepstep-agent", "state": state}]
        status["containerStatuses"] = [{"name": "trainer", "state": {"terminated": ended}}]
        status["phase"] = "Failed" if ended["exitCode"] or machine.seen.halted else "Succeeded"
        status |= {"reason": "DeadlineExceeded"} if machine.seen.halted else {}
        self._publish(machine)

    def _store_backlog(self, machine):
        upload, machine.backlog = machine.backlog, None
        if upload and (upload[0] == (last := max(self.resumed)) or self.ahead.get(last) == upload):
            self.stored = upload[1]
            if machine.script:
                machine.script.checkpoint = str(CheckpointId(*upload))

    def _commit(self, machine, step):
        self._store_backlog(machine)
        machine.uploading = None
        if machine.attempt == max(self.resumed):  # or it is fenced off
            self.stored, machine.script.checkpoint = step, str(CheckpointId(machine.attempt, step))

    # Time.

    def tick(self):
        """Neither a kubelet nor the cache lags for longer than this."""
        for machine in list(self.machines.values()):
            self.advance(machine)
        self.catch_up()
        self.now += TICK
        for first in [each for each in self.scripts() if self.leads(each)]:
            if self.trains(first):
                self._train(self._peers(first), first)

    def leads(self, machine):
        return machine.seen.slot == self.leaders.get(machine.attempt, self.job.leader)

    def trains(self, machine):
        team = self._peers(machine)
        return len(team) == self.sizes.get(machine.attempt) and all(
            each.is_alive and not each.script.hang for each in team
        )

    def _train(self, team, first):
        for script in (each.script for each in team if each.script.step < LAST_STEP):
            script.step = min(LAST_STEP, script.step + STEPS_PER_TICK)
            script.last_step_time = self.now.timestamp()
            script.first_step_time = script.first_step_time or script.last_step_time
        if first.script.step % SAVE_EVERY == 0:
            self._commit(first, first.script.step)
        if first.script.step == LAST_STEP:
            self.trained_out.add(first.attempt)

    def calm_tick(self):
        self.tick()
        self.poll()
        return self.reconcile()
