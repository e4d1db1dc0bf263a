"""Each request of a commit, a prune and a resume goes wrong in each way on its path to a real MinIO."""

import itertools
import os
from dataclasses import replace

import pytest
import urllib3

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage import s3
from keepstep_agent.storage.errors import StoreError
from tests.proxy import FAULTS
from tests.runs import Run

SLOW = ("stall", "503", "cut request")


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


@pytest.fixture
def direct(location, tmp_path):
    return Run(location, tmp_path / "direct")


@pytest.fixture
def proxied(location, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    return Run(replace(location, endpoint=proxy.endpoint, region="us-east-1"), tmp_path / "proxied")


@pytest.fixture(params=[pytest.param(each, marks=[pytest.mark.slow] * (each in SLOW)) for each in FAULTS])
def fault(request, monkeypatch):
    if request.param == "stall":
        monkeypatch.setattr(s3, "TIMEOUT", urllib3.Timeout(connect=10, read=1))
    return request.param


def test_a_commit_is_whole_or_absent_and_can_be_repeated(direct, proxied, proxy, fault):
    large, attempts = os.urandom(6 << 20), itertools.count(1)
    direct.commit(9999, 0, large=large)
    for step, succeeded in under_each_fault(proxy, fault, lambda n: proxied.commit(9999, n + 1, large=large)):
        before, after = f"9999:{step}", f"9999:{step + 1}"
        assert direct.resume(next(attempts)) in ([after] if succeeded else [before, after])
        assert not direct.point.damage
        proxied.commit(9999, step + 1, large=large)
        assert direct.resume(next(attempts)) == after
        assert (direct.restored / "large").read_bytes() == large


def test_a_resume_gets_the_newest_or_an_error_and_never_an_older_one(direct, proxied, proxy, fault):
    direct.commit(1, 10)
    direct.commit(1, 20)
    for number, resumed in under_each_fault(proxy, fault, lambda n: proxied.resume(n + 1)):
        assert resumed in (False, True, "1:20")
        # A stalled claim may arrive just now and win the race, after which the agent asks again.
        again = proxied.resume(number + 1) or proxied.resume(number + 1)
        assert again == direct.resume(number + 1, leader=False) == "1:20"


def test_a_prune_that_is_cut_off_damages_nothing(location, proxy, fault, tmp_path):
    def run(number, endpoint=location.endpoint):
        return Run(
            replace(location, url=f"{location.url}-{number}", endpoint=endpoint, region="us-east-1"), tmp_path
        )

    def prune(number):
        run(number).commit(1, 10)
        run(number, proxy.endpoint).prune(run(number).commit(1, 20))

    for number, _ in under_each_fault(proxy, fault, prune):
        direct = run(number)
        # The files before the manifests, since a stalled deletion may arrive at any time.
        files = {step: direct.store.read(f"{CheckpointId(1, step).folder}/weights") for step in (10, 20)}
        assert [files[step] for step in direct.steps()] in ([b"1:10", b"1:20"], [b"1:20"])
    assert direct.store.children("checkpoints") == ["000001-000000000020"]
