"""Each request of a commit, a prune and a resume goes wrong in each way on its path to the store."""

import itertools
import os
from dataclasses import replace

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage.buckets import bucket, retries, transport
from keepstep_agent.storage.errors import StoreError
from tests.proxy import FAULTS
from tests.repeats import repeats
from tests.runs import Run

# A request that never arrives, and one that arrives unanswered.
KINDS = ("reset", "lost answer")


def under_each_fault(proxy, fault, action):
    """Yields after `action` has run with the store failing from its first request, its second, and so on."""
    for first_spoiled in itertools.count():
        count, before = itertools.count(), len(proxy.spoiled)
        proxy.spoil(fault)
        proxy.fault = lambda *_, count=count, first=first_spoiled: fault if next(count) >= first else None
        try:
            succeeded = action(first_spoiled) or True
        except StoreError:
            succeeded = False
        finally:
            proxy.heal()
        yield first_spoiled, succeeded
        if len(proxy.spoiled) == before:
            assert succeeded
            assert first_spoiled > 2
            return


@pytest.fixture(params=["minio", *repeats("gcs", "azurite")])
def place(request, monkeypatch):
    monkeypatch.setattr(bucket, "PART_BYTES", 5 << 20)
    for name in ("SHORT_PAUSES", "LONG_PAUSES"):  # further tries would meet the same fault
        monkeypatch.setattr(retries, name, (0,))
    return request.getfixturevalue(f"in_{request.param}")


@pytest.fixture(params=[*KINDS, *repeats(*(each for each in FAULTS if each not in KINDS))])
def fault(request, monkeypatch):
    if request.param == "stall":
        monkeypatch.setattr(transport, "READ_SECONDS", 1)
    return request.param


def test_a_commit_is_whole_or_absent_and_can_be_repeated(run, proxied, gate, fault):
    large, attempts = os.urandom(6 << 20), itertools.count(1)
    run.commit(9999, 0, large=large)
    for step, succeeded in under_each_fault(gate, fault, lambda n: proxied.commit(9999, n + 1, large=large)):
        before, after = f"9999:{step}", f"9999:{step + 1}"
        assert run.resume(next(attempts)) in ([after] if succeeded else [before, after])
        assert not run.point.damage
        proxied.commit(9999, step + 1, large=large)
        assert run.resume(next(attempts)) == after
        assert (run.restored / "large").read_bytes() == large


def test_a_resume_gets_the_newest_or_an_error_and_never_an_older_one(run, proxied, gate, fault):
    run.commit(1, 10)
    run.commit(1, 20)
    for number, resumed in under_each_fault(gate, fault, lambda n: proxied.resume(n + 1)):
        assert resumed in (False, True, "1:20")
        # A stalled claim may arrive just now and win the race, after which the agent asks again.
        again = proxied.resume(number + 1) or proxied.resume(number + 1)
        assert again == run.resume(number + 1, leader=False) == "1:20"


def test_a_prune_that_is_cut_off_damages_nothing(place, gate, fault, tmp_path):
    def run(number, endpoint=place.endpoint):
        return Run(replace(place, url=f"{place.url}-{number}", endpoint=endpoint), tmp_path)

    def prune(number):
        run(number).commit(1, 10)
        run(number, gate.endpoint).prune(run(number).commit(1, 20))

    for number, _ in under_each_fault(gate, fault, prune):
        direct = run(number)
        # The files before the manifests, since a stalled deletion may arrive at any time.
        files = {step: direct.store.read(f"{CheckpointId(1, step).folder}/weights") for step in (10, 20)}
        assert [files[step] for step in direct.steps()] in ([b"1:10", b"1:20"], [b"1:20"])
    assert direct.store.children("checkpoints") == ["000001-000000000020"]
