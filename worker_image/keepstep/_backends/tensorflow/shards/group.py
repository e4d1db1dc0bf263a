"""The workers of a run with shards, as a group for TensorFlow's own collective operations.

They are called eagerly and on the host, so no graph knows who is in the group.
"""

import itertools
import os
import threading
import time
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.patches import groups
from keepstep._backends.tensorflow.patches.graphs import on_host
from keepstep._core.cluster.membership import Membership
from keepstep.protocol import names

# Once an operation has waited this long, some peers are asked whether they are still there. The pause before
# the next question is as long as it has waited by then, up to a limit.
ASK_SECONDS, LONGEST_PAUSE_SECONDS, ASKED_AT_ONCE = 0.1, 1.0, 8
# A machine that has vanished refuses no connection, and looks like a slow one until then.
ANSWER_SECONDS = 10.0
RETRY_SECONDS = 0.1


class Group:
    def __init__(self, membership: Membership, *, may_regroup: bool) -> None:
        """Blocks until every worker has come."""
        self.rank, self.size = int(membership.is_newcomer), 1
        self._may_regroup = may_regroup
        # This process's task and port, and every task's address in the order of the ranks.
        self._own: tuple[int, str] | None = None
        self._addresses: dict[int, str] = {}
        # Who is asked whether it is still there. Nobody, until all have come.
        self._peers: list[int] = []
        self._waiting_since: float | None = None
        self._lock = threading.Lock()
        if membership.is_evaluator or not (may_regroup or len(membership.trainers) > 1):
            return
        if groups.has_started():
            raise RuntimeError("Call keepstep.init() before any TensorFlow operation.")
        threading.Thread(target=self._watch_peers, name="keepstep-peers", daemon=True).start()
        if membership.is_newcomer:
            self._own = (
                int(os.environ[names.INDEX]),
                os.environ.get(names.PEER_PORT, str(names.TENSORFLOW_PORT)),
            )
            groups.serve({self._own[0]: f"localhost:{self._own[1]}"}, self._own[0])
        elif membership.trainers:
            self.prepare(membership)
            self.meet()

    def leave(self) -> None:
        self._peers = []
        groups.abort("This worker has left the group.")

    def prepare(self, membership: Membership) -> str | None:
        tasks = membership.members or range(len(membership.trainers))
        addresses, task = dict(zip(tasks, membership.trainers, strict=True)), tasks[membership.rank]
        own = task, addresses[task].rpartition(":")[2]
        if self._own not in (None, own):
            return "its address has changed"
        self._own, self._addresses, self.rank, self.size = own, addresses, membership.rank, len(addresses)
        self._serve()
        return None

    def meet(self) -> None:
        while self.size > 1:
            try:
                # TensorFlow orders the members by the names of their devices.
                self._ranks = self._call(
                    tf.raw_ops.CollectiveGatherV2, np.array([self.rank], np.int32)
                ).tolist()
                break
            except tf.errors.OpError:
                # The leader may still be in its last group, or about to start its script again.
                if self.rank == 0 or not self._may_regroup:
                    raise
            time.sleep(RETRY_SECONDS)
            self._serve()
        self._peers = [task for rank, task in enumerate(self._addresses) if rank != self.rank]

    def all_gather(self, own: Any) -> Any:
        return self._by_rank(self._call(tf.raw_ops.CollectiveGatherV2, own[None]))

    def all_to_all(self, by_receiver: Any) -> Any:
        ordered = by_receiver if self._ranks == sorted(self._ranks) else by_receiver[self._ranks]
        return self._by_rank(self._call(tf.raw_ops.CollectiveAllToAllV2, ordered))

    def broadcast(self, array: Any) -> Any:
        return self._call(_send if self.rank == 0 else _receive, array)

    def _serve(self) -> None:
        assert self._own
        # TensorFlow ties an instance's key to one shape. All workers meet the shapes in the same order.
        self._instances: dict[Any, int] = {}
        self._key = int(os.environ.get(names.ATTEMPT, 1))
        with self._lock:
            groups.serve(self._addresses, self._own[0])

    def _by_rank(self, rows: Any) -> Any:
        return rows if self._ranks == sorted(self._ranks) else rows[np.argsort(self._ranks)]

    def _call(self, operation: Any, array: Any) -> Any:
        words = np.ascontiguousarray(array).view(np.int32)
        instance = self._instances.setdefault((operation, words.shape), len(self._instances) + 1)
        self._waiting_since = time.monotonic()
        try:
            with tf.init_scope(), tf.device("CPU:0"):
                result = operation(
                    input=words,
                    group_size=self.size,
                    group_key=self._key,
                    instance_key=instance,
                    ordering_token=[],
                )
        finally:
            self._waiting_since = None
        return on_host(result).view(array.dtype)

    def _watch_peers(self) -> None:
        """A group in which nobody waits asks nothing."""
        turns, pause = itertools.count(), ASK_SECONDS
        while True:
            time.sleep(pause)
            since, peers = self._waiting_since, self._peers
            waited = time.monotonic() - since if since else 0
            pause = min(max(waited, ASK_SECONDS), LONGEST_PAUSE_SECONDS)
            for _ in peers[:ASKED_AT_ONCE] if waited >= ASK_SECONDS else ():
                with self._lock:
                    if self._waiting_since == since:
                        self._ask(peers[(self.rank + next(turns)) % len(peers)], since)

    def _ask(self, task: int, since: float | None) -> None:
        try:
            groups.require_answer(task, ANSWER_SECONDS)
        except tf.errors.OpError as error:
            if self._waiting_since == since:
                groups.abort(f"The worker at {self._addresses[task]} does not answer: {error.message}")


def _send(*, ordering_token: Any, **arguments: Any) -> Any:
    return tf.raw_ops.CollectiveBcastSendV2(**arguments)


def _receive(*, input: Any, ordering_token: Any, **arguments: Any) -> Any:
    return tf.raw_ops.CollectiveBcastRecvV2(shape=input.shape, T=tf.int32, **arguments)
