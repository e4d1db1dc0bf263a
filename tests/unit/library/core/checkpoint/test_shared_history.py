"""What a survivor has of its own is found at the first sharing of an attempt."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepstep._core.checkpoint.shared_history import SharedHistory
from tests.collectives import Scripted

LEADERS = list(map(str, range(9000)))


class Paired(Scripted):
    def __init__(self, rank, queues):
        super().__init__(2, rank, self.gather)
        self._queues, self.sent = queues, []

    def gather(self, own):
        self.sent.append(own)
        self._queues[1 - self.rank].put(own)
        return [own if each == self.rank else self._queues[self.rank].get(timeout=60) for each in range(2)]


@pytest.mark.parametrize(
    ("own", "sent"),
    [
        (LEADERS, 0),
        ([*LEADERS[:8000], *["own"] * 500], 2500),
        (["own", *LEADERS[1:], "more"], 9000),
        ([], 9000),
    ],
)
def test_only_the_end_is_sent_unless_more_differs(own, sent):
    queues, histories = [queue.Queue(), queue.Queue()], [list(LEADERS), list(own)]
    workers = [Paired(rank, queues) for rank in range(2)]
    shared = [SharedHistory(*each, has_survivors=True) for each in zip(histories, workers, strict=True)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(SharedHistory.share, shared))
    assert histories == [LEADERS, LEADERS]
    assert sum(len(each.split()) for each in workers[0].sent if isinstance(each, bytes)) == sent
