"""Sums PyTorch's tensors over the workers: between GPUs through NCCL, and otherwise through the host."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from keepstep._backends.common.collective import MeshCollective
from keepstep._backends.common.mesh import Mesh, PeerLostError
from keepstep._backends.torch import private
from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.tree import Term, TreeSum
from keepstep._core.settings import Settings

# Less goes through the host, with the numbers that are needed there anyway.
NCCL_BYTES = 1 << 16
LOOK_SECONDS = 0.001
# So often, a busy wait for the GPU looks at the peers without sleeping.
QUICK_LOOKS = 5000
# What the script's own process group says.
_LOST = re.compile(r"Connection (closed|reset) by (remote )?peer|Broken pipe|ncclRemoteError")
# PyTorch would end the process when NCCL fails, and keep asking a store whose worker is gone.
_OURS_TO_ABORT = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_NCCL_PROPAGATE_ERROR": "0",
}


class TorchGroup(Mesh):
    """With an NCCL communicator beside it, which only moves bytes too, and lasts as long as the group."""

    def __init__(self, device: Any, all_reduce: str) -> None:
        super().__init__()
        self._device, self._all_reduce = device, all_reduce
        self.nccl: Any = None
        # The script's own process group has the members of the first attempt.
        self.has_left = self.script_has_own = False

    def prepare(self, membership: Membership) -> str | None:
        if self.script_has_own or (dist.is_available() and dist.is_initialized()):
            return "it has a process group of its own"
        return super().prepare(membership)

    def meet(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        super().meet(meanwhile)
        if self.size > 1 and self._suits_nccl():
            host = self.address_of(0)[0]
            store = dist.TCPStore(host, 0, is_master=True, wait_for_workers=False) if self.rank == 0 else None
            port = int(self.broadcast(np.array([0 if store is None else store.port]))[0])
            self.nccl = self._unless_a_peer_is_lost(partial(self._connect, store, host, port))

    def leave(self) -> None:
        self.has_left = True
        super().leave()
        nccl, self.nccl = self.nccl, None
        if nccl is not None:
            nccl.abort()

    def wait_for(self, work: Any) -> None:
        """NCCL would wait for a lost peer for ever."""
        self._watching(work.is_completed, work.wait)

    def _connect(self, store: Any, host: str, port: int) -> Any:
        """NCCL makes its connections in the first transfer of each kind, and nothing can interrupt that."""
        torch.cuda.set_device(self._device)
        store = dist.TCPStore(host, port) if store is None else store
        with _variables(_OURS_TO_ABORT):
            nccl = private.nccl_group(store, self.rank, self.size)
        sent, received = torch.zeros(2, self.size, NCCL_BYTES, dtype=torch.uint8, device=self._device)
        nccl.alltoall_base(received, sent, [], []).wait()
        private.gather_into(nccl, received.view(-1), sent[0]).wait()
        torch.cuda.synchronize()
        return nccl

    def _unless_a_peer_is_lost(self, compute: Callable[[], Any]) -> Any:
        """In a thread, which is then left behind."""
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(compute())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, name="keepstep-nccl", daemon=True).start()
        return self._watching(future.done, future.result)

    def _watching(self, is_done: Callable[[], bool], result: Callable[[], Any]) -> Any:
        looks = 0
        try:
            while not is_done():
                if self.has_lost_a_peer(LOOK_SECONDS * ((looks := looks + 1) > QUICK_LOOKS)):
                    raise PeerLostError("its connection has closed")
            return result()
        except (PeerLostError, dist.DistError) as error:
            # Anything else that is wrong with NCCL must not pass for a preemption.
            if not self.has_lost_a_peer(2):
                raise
            self.leave()
            raise PeerLostError(error) from None

    def _suits_nccl(self) -> bool:
        """It refuses a GPU that two workers share, as with time slicing, on what it takes for one host."""
        name = ""
        if self._device.type == "cuda" and self._all_reduce != "ring" and dist.is_nccl_available():
            name = f"{torch.cuda.get_device_properties(self._device).uuid} {os.environ.get('NCCL_HOSTID')}"
        gpus = self.all_gather(np.array([name], "S128"))[:, 0].tolist()
        return all(gpus) and (len(set(gpus)) == len(gpus) or self._all_reduce == "nccl")


class TorchCollective(MeshCollective):
    group: TorchGroup

    def __init__(self, settings: Settings, device: Any) -> None:
        super().__init__(TorchGroup(device, settings.options.all_reduce), settings)
        self.device = device

    @staticmethod
    def is_broken_by(error: BaseException) -> bool:
        return MeshCollective.is_broken_by(error) or (
            isinstance(error, RuntimeError) and bool(_LOST.search(str(error)))
        )

    def sum(self, own: TreeSum) -> Term:
        """Its terms are arrays and vectors, which may come back on the host."""
        like = own.subtrees[0][1]
        has_nccl = self.size > 1 and self.group.nccl is not None
        large = [
            at for at, x in enumerate(like) if has_nccl and _is_on(x, self.device) and x.nbytes >= NCCL_BYTES
        ]
        small = [at for at in range(len(like)) if at not in large]
        # First, so that no worker waits inside NCCL for one that is slow, or has died while it computed.
        of_host = self.total(own.converted(lambda term: [term[at] for at in small]), _on_host)
        sums = {
            at: torch.as_tensor(x) if torch.is_tensor(like[at]) else x
            for at, x in zip(small, of_host, strict=True)
        }
        with self.clock.waiting():
            sums |= {at: self._between_gpus(own, at) for at in large}
        if large:
            self.confirm()  # NCCL reports a transfer as done that a peer has aborted
        return [sums[at] for at in range(len(like))]

    def _between_gpus(self, own: TreeSum, place: int) -> Any:
        """As `total`. A GPU rounds a sum of two as NumPy does."""
        vectors, group, workers = [term[place] for _, term in own.subtrees], self.group, self.size
        length = len(vectors[0])
        width = -(-length // workers)
        sent = vectors[0].new_empty(workers, max(own.held_by_each(workers)), width)
        for number, vector in enumerate(vectors):
            sent[:, number] = torch.nn.functional.pad(vector, (0, workers * width - length)).view(
                workers, width
            )
        received = torch.empty_like(sent)
        group.wait_for(group.nccl.alltoall_base(received.view(torch.uint8), sent.view(torch.uint8), [], []))
        (finished,) = own.finish([([row] for row in rows) for rows in received])
        whole = finished.new_empty(workers * width)
        group.wait_for(private.gather_into(group.nccl, whole.view(torch.uint8), finished.view(torch.uint8)))
        return whole[:length]


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def _is_on(value: Any, device: Any) -> bool:
    return bool(torch.is_tensor(value) and value.device == device)


def _on_host(value: Any) -> Any:
    return value.numpy(force=True) if torch.is_tensor(value) else value
