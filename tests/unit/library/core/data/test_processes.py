import multiprocessing
import os
from itertools import count

from keepstep._core.data.processes import in_processes


def test_processes_take_turns_and_keep_the_order():
    with in_processes(lambda each: (each, os.getpid()), iter(range(7)), 3) as load:
        numbers, pids = zip(*map(load, range(7)), strict=True)
    assert numbers == tuple(range(7))
    assert pids[:4] == pids[3:]
    assert len({*pids, os.getpid()}) == 4


def test_they_end_with_their_reader():
    before = set(multiprocessing.active_children())
    with in_processes(str, count(), 2) as load:
        assert list(map(load, range(3))) == ["0", "1", "2"]
        assert len(set(multiprocessing.active_children()) - before) == 2
    assert set(multiprocessing.active_children()) <= before


def test_the_share_of_one_that_dies_is_loaded_here():
    here = os.getpid()

    def load(number):
        if number == 2 and os.getpid() != here:
            os._exit(1)
        return number, os.getpid() == here

    with in_processes(load, iter(range(5)), 2) as loaded:
        assert list(map(loaded, range(5))) == [(each, each in (2, 4)) for each in range(5)]
