"""A feed runs its source once for all readers, and only while there are some."""

import threading
from contextlib import closing

from keepstep_client.errors import ClusterError
from keepstep_client.ui import feeds
from keepstep_client.ui.documents.problems import problem_of
from keepstep_client.ui.feeds import Feeds, Reading
from tests.waiting import eventually


class Counting:
    def __init__(self):
        self.starts, self.has_ended = 0, threading.Event()

    def __call__(self, pause):
        self.starts += 1
        yield self.starts
        while pause(0.01):
            pass
        self.has_ended.set()


def test_readers_share_a_source_which_ends_with_the_server():
    source = Counting()
    with closing(Feeds()) as all_feeds:
        assert [eventually(lambda: all_feeds.read("key", source).value) for _ in range(3)] == [1, 1, 1]
    assert source.has_ended.is_set()


def test_a_source_that_nobody_reads_ends_and_starts_again_when_somebody_does():
    source = Counting()
    with closing(Feeds(idle_seconds=0.2)) as all_feeds:
        all_feeds.read("key", source)
        assert source.has_ended.wait(30)
        assert eventually(lambda: all_feeds.read("key", source).value) >= 2


def test_an_error_keeps_the_last_value_and_goes_when_the_source_recovers(monkeypatch):
    monkeypatch.setattr(feeds, "RETRY_SECONDS", 0.01)
    answers, outage = ["old"], ClusterError("refused")

    def source(pause):
        while answers and pause(0):
            yield answers.pop()
        if not has_recovered.is_set():
            raise outage

    has_recovered = threading.Event()
    with closing(Feeds()) as all_feeds:
        eventually(lambda: all_feeds.read("key", source) == Reading("old", outage))
        has_recovered.set()
        answers.append("new")
        eventually(lambda: all_feeds.read("key", source) == Reading("new"))


def test_the_text_of_an_unforeseen_error_stays_in_the_terminal(caplog):
    def source(pause):
        raise ValueError("password=hunter2")

    with closing(Feeds()) as all_feeds:
        problem = problem_of(eventually(lambda: all_feeds.read("key", source).error))
    assert ("hunter2" in str(problem), "hunter2" in caplog.text) == (False, True)
