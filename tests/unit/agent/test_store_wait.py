"""How often the pods of a job ask the store while they wait for one of them."""

from itertools import accumulate

from keepstep.protocol.records import Assignment
from keepstep_agent.status import StoreWait


def pauses(pods):
    wait, told = StoreWait(), Assignment(1, "Start", {"worker": ["address"] * pods})
    return [wait.next_pause(told) for _ in range(30)]


def test_a_thousand_pods_see_a_short_wait_end_soon_and_spare_the_store_in_a_long_one():
    assert list(accumulate(pauses(1000)))[:5] == [0.5, 1, 1.5, 2, 2.5]
    assert pauses(1000)[-1] == 5


def test_a_small_job_asks_often_throughout():
    assert set(pauses(4)) == {0.03}
