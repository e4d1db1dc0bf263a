"""A loop that sums its gradients by itself, with `DistributedDataParallel`."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from keepstep._backends.torch import private
from keepstep._backends.torch.collective import TorchCollective
from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.cluster.tree import TreeSum
from keepstep._core.errors import UnsupportedError
from keepstep._core.reporting.progress import ProgressReporter
from keepstep.protocol.records import Activity

# For the script to notice a loss by itself.
STUCK_SECONDS = 3
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


def has_process_group() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def require_own_launch(*, is_in_job: bool) -> None:
    if has_process_group():
        raise UnsupportedError("Call keepstep.init() before torch.distributed.init_process_group().")
    if "TORCHELASTIC_RUN_ID" in os.environ and (is_in_job or os.environ.get("WORLD_SIZE") != "1"):
        raise UnsupportedError(
            "Start a script that uses the library with python, not with torchrun. keepstep.init() starts a "
            "process for each GPU, and `keepstep run` several workers."
        )


def offer_rendezvous(collective: TorchCollective, membership: Membership) -> None:
    """So that `init_process_group()` needs no arguments, and counts the processes as the library does."""
    host, port = collective.group.address_of(0)
    variables = {
        "MASTER_ADDR": host,
        "MASTER_PORT": port if collective.size > 1 else 0,
        "RANK": collective.rank % collective.size,
        "WORLD_SIZE": collective.size,
        "LOCAL_RANK": collective.device.index or 0,
        "LOCAL_WORLD_SIZE": membership.processes,
    }
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        os.environ.update({name: str(value) for name, value in variables.items()})


def guard_rendezvous(collective: TorchCollective, progress: ProgressReporter, shutdown: Shutdown) -> None:
    """What was offered holds only in the first attempt. In another, it would wait for those who are gone."""

    def check() -> None:
        collective.group.script_has_own = True
        if collective.group.has_left:
            progress.update(starts_again=True)
            shutdown.exit(
                Activity.STOPPED, "The script starts again, since it makes a process group of its own."
            )

    if collective.shards and dist.is_available():
        private.before_rendezvous(check)


def fix_order_of_sums(wrapper: Any, collective: TorchCollective) -> str | None:
    """Returns why it cannot.

    A ring adds each number in an order that follows from its place in a bucket, and DDP fills its buckets
    otherwise in a process's first step than later. A sum of two is the same in any order.
    """
    if wrapper.process_group.size() != collective.size:
        raise UnsupportedError(
            "DistributedDataParallel must span all workers, since any of them may be left."
        )
    if collective.size <= 2 or wrapper in _hooked:
        return None
    if any(getattr(each, "sparse", False) is True for each in wrapper.modules()):
        return "DistributedDataParallel adds sparse gradients in an order of its own."

    def in_a_tree(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        tree, own = TreeSum(collective.size, in_place=True), bucket.buffer()
        share = own.to(torch.promote_types(own.dtype, torch.float32)) / collective.size
        tree.add(range(collective.rank, collective.rank + 1), [share])
        done: Any = torch.futures.Future(devices=[own.device] * own.is_cuda)
        done.set_result(own.copy_(collective.sum(tree)[0]))
        return done

    try:
        wrapper.register_comm_hook(None, in_a_tree)
    except RuntimeError:
        return "DistributedDataParallel has a communication hook, so the order of its sums is not fixed."
    _hooked.add(wrapper)
    return None


def watch_for_loss(collective: TorchCollective, shutdown: Shutdown, open_step: Callable[[], Any]) -> None:
    """The script's own NCCL would wait for a lost peer for ten minutes. No peer ends while a step is open."""

    def watch() -> None:
        while not collective.group.has_lost_a_peer(STUCK_SECONDS):
            pass
        while True:
            step = open_step()
            time.sleep(STUCK_SECONDS)
            if step is not None and open_step() is step:
                shutdown.exit(Activity.PEER_LOST, "Lost a peer, for which the script's process group waits.")

    threading.Thread(target=watch, name="keepstep-peers", daemon=True).start()
