"""A TCP connection between every two processes of a run. It moves bytes, and computes nothing.

A group must be able to lose any member, and be formed again by those that live on. `jax.distributed` cannot:
it aborts every process when the leader is lost. NCCL notices no loss, and needs another line beside it.
TensorFlow can, but then optimizes and compiles every graph again.
"""

import contextlib
import ipaddress
import os
import select
import socket
import struct
import time
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keepstep._core.cluster.membership import Membership
from keepstep.protocol import names

RETRY_SECONDS = 0.02
HELLO_SECONDS = 5
# A machine that has vanished closes nothing. Kernels answer these probes even while Python is busy, and the
# last one goes unanswered after 10 s.
_KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 4}
# Which group it is for, the caller's rank and port, and whether the line is only to be watched.
_HELLO = struct.Struct("!IIH?")
_LENGTH = struct.Struct("!Q")
_WELCOME = b"k"
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)
# In one system call. A deep model has more gradients.
_MOST_BUFFERS = os.sysconf("SC_IOV_MAX")
# Each is contiguous.
Arrays = Sequence[Any]
LOST = "a peer has left the group"


class PeerLostError(ConnectionError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"{LOST}: {cause}")


class Mesh:
    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self._membership = Membership()
        self._peers: dict[int, socket.socket] = {}
        # To the ranks before and after. They stay idle, since a line with data under way is not probed.
        self._watched: list[socket.socket] = []
        # Called again and again while it waits for a member, who may never come.
        self._meanwhile: Callable[[], None] = lambda: None
        # A data loader's process must not keep the lines of a worker that has died open.
        # The script may also fork while the group meets, and the next meeting needs the port again.
        self._sockets = weakref.WeakSet[socket.socket]()
        os.register_at_fork(after_in_child=self._close_in_child)

    def prepare(self, membership: Membership) -> str | None:
        self._membership, self.rank, self.size = membership, membership.rank, membership.size
        return None

    def meet(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """All call the leader, which tells them each other's ports. Each then calls those before it."""
        self._close()
        self._meanwhile = meanwhile
        if self.size == 1:
            return
        host, port = self.address_of(self.rank)
        # The port is free again before anyone goes on, so that the script's own rendezvous can have it.
        with _listener(host, 0 if self._membership.process else port, self.size) as listener:
            self._sockets.add(listener)
            if self.rank == 0:
                ports = self._accept(listener)
            else:
                ports, port = np.zeros(self.size, np.uint16), listener.getsockname()[1]
                self._call(0, self.address_of(0)[1], port)
                self._await(self._peers[0])
                self._transfer({}, {0: [ports]})
                for rank in range(1, self.rank):
                    self._call(rank, int(ports[rank]), port)
                self._accept(listener)
        if self.rank == 0:
            self._transfer({rank: [ports] for rank in self._peers}, {})

    def leave(self) -> None:
        """Each peer that waits for this one leaves in turn, so the news reaches all."""
        self._close()

    def all_gather(self, own: Any) -> Any:
        gathered = np.empty((self.size, *own.shape), own.dtype)
        gathered[self.rank] = own
        self.swap(lambda _: [gathered[self.rank]], lambda rank: [gathered[rank]])
        return gathered

    def swap(self, outgoing: Callable[[int], Arrays], incoming: Callable[[int], Arrays]) -> None:
        """With every other rank: the arrays to send it, and those to fill with what it sends."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        self._transfer({rank: outgoing(rank) for rank in others}, {rank: incoming(rank) for rank in others})

    def broadcast(self, array: Any) -> Any:
        """Those who have it pass it on, so the leader sends it only log2(size) times."""
        for reached in (1 << each for each in range((self.size - 1).bit_length())):
            if self.rank < reached and self.rank + reached < self.size:
                self._transfer({self.rank + reached: [array]}, {})
            elif reached <= self.rank < 2 * reached:
                self._transfer({}, {self.rank - reached: [array]})
        return array

    def has_lost_a_peer(self, seconds: float) -> bool:
        """For one that waits on something else. It waits so long for the news."""
        poll = select.poll()
        try:
            for line in self._watched:
                poll.register(line, select.POLLIN)
        except ValueError:  # another thread has left the group
            return True
        return not self._watched or bool(poll.poll(1000 * seconds))

    def _close(self) -> None:
        lines, self._peers, self._watched = [*self._peers.values(), *self._watched], {}, []
        for each in lines:
            each.close()

    def _close_in_child(self) -> None:
        for each in self._sockets:
            each.close()
        self._close()

    def address_of(self, rank: int) -> tuple[str, int]:
        trainers = self._membership.trainers or ["127.0.0.1:0"]
        host, _, port = trainers[rank // self._membership.processes].rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def _group(self) -> int:
        """A pod's address may have been another job's, and a caller may be one attempt behind."""
        return zlib.crc32(
            repr([os.environ.get(names.JOB_UID), os.environ.get(names.ATTEMPT), self.size]).encode()
        )

    def _call(self, rank: int, port: int, own_port: int) -> None:
        for is_watched in (False, True)[: 1 + (rank == self.rank - 1)]:
            hello = _HELLO.pack(self._group, self.rank, own_port, is_watched)
            while (line := self._greeted((self.address_of(rank)[0], port), hello)) is None:
                self._meanwhile()
                time.sleep(RETRY_SECONDS)
            self._keep(line, rank, is_watched)

    def _greeted(self, address: tuple[str, int], hello: bytes) -> socket.socket | None:
        """A service mesh accepts a connection before it knows that anyone listens: only an answer counts."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            line = stack.enter_context(socket.create_connection(address, HELLO_SECONDS))
            self._sockets.add(line)
            line.sendall(hello)
            self._await(line)
            if line.recv(1) == _WELCOME:
                stack.pop_all()
                return line
        return None

    def _await(self, line: socket.socket) -> None:
        (poll := select.poll()).register(line, select.POLLIN)
        while not poll.poll(1000 * RETRY_SECONDS):
            self._meanwhile()

    def _accept(self, listener: socket.socket) -> Any:
        """Those after this rank. Returns their ports."""
        ports = np.zeros(self.size, np.uint16)
        awaited = {(rank, False) for rank in range(self.rank + 1, self.size)}
        awaited |= {(self.rank + 1, True)} if awaited else set()
        while awaited:
            self._await(listener)
            line, _ = listener.accept()
            self._sockets.add(line)
            with contextlib.suppress(OSError, struct.error):  # a probe, or a caller that has given up
                line.settimeout(HELLO_SECONDS)
                with line.makefile("rb") as stream:
                    group, rank, port, is_watched = _HELLO.unpack(stream.read(_HELLO.size))
                if group == self._group and (rank, is_watched) in awaited:
                    line.sendall(_WELCOME)
                    awaited.remove((rank, is_watched))
                    ports[rank] = port
                    self._keep(line, rank, is_watched)
                    continue
            line.close()
        return ports

    def _keep(self, line: socket.socket, rank: int, is_watched: bool) -> None:
        line.setblocking(False)
        if is_watched:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            for name in (each for each in _KEEPALIVE if hasattr(socket, each)):
                line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
            self._watched.append(line)
        else:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._peers[rank] = line

    def _transfer(self, outgoing: Mapping[int, Arrays], incoming: Mapping[int, Arrays]) -> None:
        """All at once, since two peers that each sent first would fill their buffers and wait for ever."""
        try:
            if not self._peers.keys() >= {*outgoing, *incoming}:
                raise ConnectionError("the group has ended")
            flows = [_Flow(self._peers[x], outgoing.get(x), incoming.get(x)) for x in {*outgoing, *incoming}]
            waiting, poll = {each.line.fileno(): each for each in flows if each.advance()}, select.poll()
            for line in self._watched:
                poll.register(line, 0)  # an error is always reported, and a peer that has finished is none
            for descriptor, flow in waiting.items():
                poll.register(descriptor, flow.awaited)
            while waiting:
                if not (ready := [descriptor for descriptor, _ in poll.poll() if descriptor in waiting]):
                    raise TimeoutError("its machine does not answer, or a neighbour has lost it")
                for descriptor in ready:
                    if waiting[descriptor].advance():
                        poll.modify(descriptor, waiting[descriptor].awaited)
                    else:
                        poll.unregister(waiting.pop(descriptor).line)
        except OSError as error:
            for line in self._watched:  # a neighbour may be waiting only for the silent one
                with contextlib.suppress(OSError):
                    line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)
            self.leave()
            raise PeerLostError(error) from None


class _Flow:
    """Arrays to a peer and arrays from it, each way after their length."""

    def __init__(self, line: socket.socket, outgoing: Arrays | None, incoming: Arrays | None) -> None:
        self.line, self._length = line, bytearray(_LENGTH.size)
        self._unsent = [] if outgoing is None else _buffers(_LENGTH.pack(_bytes_in(outgoing)), outgoing)
        self._unread = [] if incoming is None else _buffers(self._length, incoming)
        self._expected, self._read = _bytes_in(incoming or ()), 0

    @property
    def awaited(self) -> int:
        return select.POLLOUT * bool(self._unsent) | select.POLLIN * bool(self._unread)

    def advance(self) -> bool:
        """As far as it can without waiting. Returns whether anything is left."""
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                _drop(self._unsent, self.line.sendmsg(self._unsent[:_MOST_BUFFERS]))
        if self._unread:
            with contextlib.suppress(BlockingIOError):
                self._receive()
        return bool(self.awaited)

    def _receive(self) -> None:
        if not (count := self.line.recvmsg_into(self._unread[:_MOST_BUFFERS])[0]):
            raise ConnectionResetError("its connection has closed")
        _drop(self._unread, count)
        self._read += count
        if self._read >= _LENGTH.size and _LENGTH.unpack(self._length) != (self._expected,):
            raise RuntimeError(
                "The workers are out of step. Each must build the same model, and make the same calls of "
                "run.fit, run.evaluate, run.steps, run.backward and run.value_and_grad."
            )


def _bytes_in(arrays: Arrays) -> int:
    return sum(each.nbytes for each in arrays)


def _buffers(length: bytes | bytearray, arrays: Arrays) -> list[memoryview]:
    return [memoryview(length), *(each.reshape(-1).view(np.uint8).data for each in arrays if each.size)]


def _drop(buffers: list[memoryview], count: int) -> None:
    while buffers and count >= len(buffers[0]):
        count -= len(buffers.pop(0))
    if count:
        buffers[0] = buffers[0][count:]


def _listener(host: str, port: int, backlog: int) -> socket.socket:
    with contextlib.suppress(ValueError):  # a name
        if (address := ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)).is_loopback:
            family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
            return socket.create_server((str(address), port), family=family, backlog=backlog + 1)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=backlog + 1, dualstack_ipv6=both)
