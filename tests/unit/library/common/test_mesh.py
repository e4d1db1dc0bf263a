"""The connections of workers with local variables, with a thread for each."""

import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

from bench.servers import free_ports
from keepstep._backends.common import mesh
from keepstep._backends.common.collective import MeshCollective
from keepstep._backends.common.mesh import Mesh, PeerLostError
from keepstep._core.cluster.collective import Collective, StepClock
from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.rows import Rows
from keepstep._core.cluster.tree import TreeSum
from tests.isolation import isolated  # noqa: F401
from tests.waiting import eventually


def at_once(function, meshes):
    """Each one's result, or what it has raised."""
    with ThreadPoolExecutor(len(meshes)) as pool:
        return [each.exception() or each.result() for each in [pool.submit(function, x) for x in meshes]]


def prepared(meshes, processes=1):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(len(meshes) // processes)]
    for rank, each in enumerate(meshes):
        place = {"process": rank % processes, "processes": processes}
        each.prepare(Membership(index=rank // processes, cluster={"worker": addresses}, **place))
    return meshes


@pytest.fixture
def group():
    made = []

    def form(size, processes=1, meets=True):
        made.extend(prepared([Mesh() for _ in range(size)], processes))
        assert not meets or at_once(Mesh.meet, made) == [None] * size
        return made

    yield form
    for each in made:
        each.leave()


@pytest.mark.parametrize(("size", "processes"), [(2, 1), (5, 1), (6, 3)])
def test_each_gets_what_was_meant_for_it(group, size, processes):
    meshes, width = group(size, processes), 1 << 19  # more than a socket's buffer holds

    def exchange(each):
        sent = np.arange(size)[:, None] + np.full(width, 10 * each.rank)
        received = sent.copy()
        each.swap(lambda rank: [sent[rank, :5], sent[rank, 5:]], lambda rank: [received[rank]])
        told = each.broadcast(np.full(width, each.rank + 7))
        return received[:, -1].tolist(), each.all_gather(np.array([each.rank])).ravel().tolist(), told[-1]

    ranks = list(range(size))
    assert at_once(exchange, meshes) == [([10 * x + own for x in ranks], ranks, 7) for own in ranks]


def test_more_arrays_travel_than_one_system_call_takes(group):
    def exchange(each):
        sent, received = np.arange(3000) + each.rank, np.zeros(3000, int)
        each.swap(lambda _: list(sent[:, None]), lambda _: list(received[:, None]))
        return received.tolist()

    assert at_once(exchange, group(2)) == [list(range(1, 3001)), list(range(3000))]


def test_all_hear_of_a_lost_leader_and_meet_again_in_another_order(group):
    leader, *others = group(4)
    leader.leave()
    assert list(map(type, at_once(lambda each: each.broadcast(np.zeros(1)), others))) == [PeerLostError] * 3
    at_once(Mesh.meet, prepared(others[::-1]))
    assert at_once(lambda each: each.broadcast(np.array([others.index(each)]))[0], others) == [2] * 3


@pytest.mark.timeout(20, method="thread")
def test_those_who_are_no_neighbours_of_a_silent_machine_hear_of_it(group):
    leader, *others = group(4)
    # As the probes end: this line fails, and the leader's other lines stay open.
    leader._watched[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    leader._watched[0].close()
    errors = at_once(lambda each: each._transfer({}, {0: [np.zeros(1)]}), others)
    assert list(map(type, errors)) == [PeerLostError] * 3


def test_workers_that_send_different_lengths_are_told_so(group):
    errors = at_once(lambda each: each.all_gather(np.zeros(1 + each.rank)), group(2))
    assert ["out of step" in str(each) for each in errors] == [True, True]


def test_a_stranger_at_the_port_is_turned_away(group):
    leader, other = group(2, meets=False)

    def knock():
        try:
            with socket.create_connection(leader.address_of(0)) as line:
                line.sendall(b"GET / HTTP/1.1\r\n\r\n")
                return line.recv(1) == b""
        except ConnectionRefusedError:
            return False

    assert (
        at_once(lambda each: (each is leader or eventually(knock)) and each.meet(), [leader, other])
        == [None] * 2
    )


@pytest.mark.slow
def test_a_machine_that_falls_silent_is_given_up(group, isolated, monkeypatch):  # noqa: F811
    if not isolated:
        pytest.skip("needs a network of its own")
    monkeypatch.setattr(mesh, "_KEEPALIVE", dict.fromkeys(mesh._KEEPALIVE, 1))
    first, _ = group(2)
    subprocess.run(["ip", "link", "set", "lo", "down"], check=True)
    try:
        with pytest.raises(PeerLostError):
            first.all_gather(np.zeros(1))
    finally:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def collective_on(mesh, shards):
    collective = MeshCollective.__new__(MeshCollective)
    Collective.__init__(collective, mesh.rank, mesh.size, 1, StepClock())
    collective.group, collective.shards, collective._spare = mesh, shards, []
    return collective


@pytest.mark.parametrize("size", [2, 8])
def test_what_a_worker_receives_stays_under_twice_the_sum(group, size):
    term = np.ones(1 << 17, "f4")

    def received(mesh):
        collective, tree, swap, counts = collective_on(mesh, size), TreeSum(size), mesh.swap, []

        def counted(outgoing, incoming):
            counts.extend(x.nbytes for rank in range(size) if rank != mesh.rank for x in incoming(rank))
            swap(outgoing, incoming)

        mesh.swap = counted
        tree.add(collective.held, [term.copy()])
        collective.total(tree)
        return sum(counts)

    assert at_once(received, group(size)) == [2 * term.nbytes * (size - 1) // size] * size


@pytest.mark.parametrize(("shards", "size"), [(2, 2), (7, 3), (8, 5)])
def test_the_sum_has_the_bits_of_one_worker(group, shards, size):
    rng = np.random.default_rng(0)
    terms = [
        [rng.normal(size=(3, 2)), np.zeros(0), rng.normal(size=100_003).astype("float32")]
        for _ in range(shards)
    ]

    def total(mesh):
        collective, sums = collective_on(mesh, shards), []
        for _ in range(2):  # the second time in memory that has been used
            tree = TreeSum(shards, in_place=True)
            for shard in collective.held:
                tree.add(range(shard, shard + 1), [each.copy() for each in terms[shard]])
            sums.append(collective.total(tree))
        return [[(x.shape, x.tobytes()) for x in each] for each in sums]

    assert at_once(total, group(size)) == [total(Mesh())] * size


@pytest.mark.parametrize(("shards", "size"), [(2, 2), (7, 3), (8, 5)])
def test_rows_sum_to_the_bits_of_whole_arrays_and_stay_rows_unless_a_shard_has_more(group, shards, size):
    rng = np.random.default_rng(0)

    def rows(count):
        values = rng.choice([-0.0, 1.0], (count, 3)) * rng.random((count, 3))
        return Rows(rng.permutation(9)[:count], values.astype("f4"), 12)

    terms = [[rows(shard), rng.normal(size=2), rows(5), rows(9)] for shard in range(shards)]
    terms[-1][2] = np.asarray(terms[-1][2])

    def total(mesh, convert=lambda each: each):
        collective, tree = collective_on(mesh, shards), TreeSum(shards)
        for shard in collective.held:
            tree.add(range(shard, shard + 1), list(map(convert, deepcopy(terms[shard]))))
        sums = collective.total_with_rows(tree)
        return [isinstance(each, Rows) for each in sums], [np.asarray(each).tobytes() for each in sums]

    assert at_once(total, group(size)) == [([True, False, False, True], total(Mesh(), np.asarray)[1])] * size
