"""A failed request is repeated by itself, and no answer counts until the store has confirmed it."""

import io
import itertools
import os
import random
import re

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage.buckets import bucket, transport
from keepstep_agent.storage.errors import StoreError
from tests.repeats import repeats
from tests.runs import BUCKETS, in_buckets

PASSING = ("reset", "503", "cut answer", "lost answer")
# They take the same way through the code as one of the others.
ALIKE = ("429", "500", "cut request", "slow", "web page")


def spoil_first(gate, fault, method=None, containing=""):
    """Once for each method and path."""
    seen = set()

    def decide(verb, path):
        if method in (None, verb) and containing in path and (verb, path) not in seen:
            seen.add((verb, path))
            return fault
        return None

    gate.fault = decide


@in_buckets("minio", "gcs", "azurite", repeated=["seaweedfs"])
@pytest.mark.parametrize("fault", [*PASSING, *repeats(*ALIKE)])
def test_no_passing_fault_of_any_request_is_seen(run, proxied, gate, fault):
    large = os.urandom(bucket.PART_BYTES + 1)
    run.commit(1, 5)
    spoil_first(gate, fault)
    assert proxied.resume(1) == "1:5"
    proxied.prune(proxied.commit(1, 10, large=large))
    assert (proxied.resume(2), (proxied.restored / "large").read_bytes() == large) == ("1:10", True)
    assert (run.store.children("checkpoints"), len(gate.spoiled) > 15) == ([str(CheckpointId(1, 10))], True)


@in_buckets("gcs", repeated=["azurite", "minio"])
def test_at_five_percent_of_errors_little_is_sent_twice(place, proxied, gate, monkeypatch):
    # The least that each takes, so that a modest file has many parts.
    monkeypatch.setattr(bucket, "PART_BYTES", part := (5 << 20 if place.scheme == "s3" else 1 << 20))
    large, requests = os.urandom(40 * part), itertools.count()
    faults = itertools.cycle(["500", "lost answer", "503", "reset", "cut request"])
    gate.fault = lambda *_: next(faults) if next(requests) % 20 == 10 else None
    proxied.commit(1, 10, large=large)
    assert len(gate.spoiled) >= 2
    faults = itertools.cycle(["cut answer"])
    assert proxied.resume(1) == "1:10"
    up, down = sum(gate.received) / len(large), sum(gate.sent) / len(large)
    print(f"{up:.3f} times the bytes up, {down:.3f} down")
    assert (proxied.restored / "large").read_bytes() == large
    assert 1 < up < 1.2
    assert 1 < down < 1.2


@in_buckets("minio", "gcs", repeated=["seaweedfs"])
def test_a_download_that_breaks_off_again_and_again_goes_on_where_it_was(run, proxied, gate):
    run.tamper(1, 10, "large", large := os.urandom(32 << 20))
    cuts = iter(["cut answer"] * 3)
    gate.fault = lambda method, path: next(cuts, None) if re.search(r"large($|\?alt=media)", path) else None
    assert proxied.store.read(f"{CheckpointId(1, 10).folder}/large") == large
    assert (len(gate.spoiled), sum(gate.sent) < 1.1 * len(large)) == (3, True)


@in_buckets("minio", "gcs", "azurite")
def test_a_download_never_joins_two_versions(place, run, proxied, gate):
    def put(content):
        run.store.upload("events", io.BytesIO(content), len(content))

    put(bytes(size := 3 * bucket.PART_BYTES))
    spoil_first(gate, "cut answer", "GET", {"s3": "events", "gs": "alt=media", "az": "never"}[place.scheme])
    first = next(chunks := proxied.store.stream("events"))
    put(random.randbytes(size))
    try:
        outcome = "whole" if b"".join([first, *chunks]) == bytes(size) else "joined"
    except StoreError as error:
        outcome = str(error)
    assert re.search("^whole$|was replaced|ConditionNotMet", outcome)


@in_buckets("minio")
def test_an_error_in_the_body_of_a_200_commits_and_prunes_nothing(run, proxied, gate):
    large = os.urandom(bucket.PART_BYTES + 1)
    run.commit(1, 10)
    gate.spoil("200", "POST", "uploadId=")
    with pytest.raises(StoreError, match="InternalError"):
        proxied.prune(proxied.commit(1, 20, large=large))
    assert run.steps() == [10]
    before = sum(gate.received)
    spoil_first(gate, "200", "POST", "uploadId=")
    proxied.commit(1, 20, large=large)
    assert (run.resume(1), sum(gate.received) - before < 1.01 * len(large)) == ("1:20", True)


@in_buckets("minio")
@pytest.mark.parametrize("name", ["weights", "manifest.json"])
def test_a_write_that_was_accepted_and_dropped_is_no_commit(run, proxied, gate, name):
    gate.spoil("swallowed", "PUT", name)
    with pytest.raises(StoreError, match="does not have what it has just accepted"):
        proxied.commit(1, 10)
    assert run.steps() == []


@in_buckets("minio")
def test_an_earlier_object_does_not_confirm_a_dropped_one(run, proxied, gate):
    run.tamper(1, 10, "weights", b"1")
    gate.spoil("swallowed", "PUT", "weights")
    with pytest.raises(StoreError, match="has 1 of its 4 bytes"):
        proxied.commit(1, 10)


@in_buckets("minio")
def test_a_server_that_keeps_no_metadata_still_takes_checkpoints(run, monkeypatch):
    stat = run.store._stat
    monkeypatch.setattr(run.store, "_stat", lambda key: (stat(key)[0], None))
    assert run.commit(1, 10).step == 10


@in_buckets(*BUCKETS)
@pytest.mark.parametrize("size", [4, bucket.PART_BYTES + 1])
def test_an_earlier_object_of_the_same_size_does_not_confirm_one_either(run, monkeypatch, size):
    run.tamper(1, 10, "weights", bytes(size))
    for write in ("_put", "_put_large"):
        monkeypatch.setattr(run.store, write, lambda *_: None)
    with pytest.raises(StoreError, match="another upload"):
        run.store.upload(f"{CheckpointId(1, 10).folder}/weights", io.BytesIO(b"x" * size), size)


@in_buckets("minio")
def test_an_upload_that_the_store_has_lost_is_no_commit(run, proxied, gate):
    run.tamper(1, 10, "large", bytes(size := bucket.PART_BYTES + 1))
    lost = b"<Error><Code>NoSuchUpload</Code></Error>"
    gate.spoil((404, [("Content-Type", "application/xml")], lost), "POST", "uploadId=")
    with pytest.raises(StoreError, match="another upload"):
        proxied.commit(1, 10, large=b"x" * size)
    assert run.steps() == []


@in_buckets("minio", "gcs")
def test_files_stay_while_their_manifest_does(run, proxied, gate):
    run.commit(1, 10)
    gate.spoil("swallowed", "DELETE", "manifest.json")
    with pytest.raises(StoreError, match="is still there"):
        proxied.prune(run.commit(1, 20))
    assert run.store.read(f"{CheckpointId(1, 10).folder}/weights") == b"1:10"


@in_buckets("minio", "gcs", "azurite")
@pytest.mark.parametrize("status", [200, 404])
def test_a_proxys_page_is_neither_a_damaged_nor_a_missing_manifest(run, proxied, gate, status):
    run.commit(1, 10)
    run.commit(1, 20)
    page = (status, [("Content-Type", "text/html")], b"<html>Sorry</html>")
    gate.fault = lambda _, path: page if re.search(r"20(/|%2F)manifest", path.partition("?")[0]) else None
    with pytest.raises(StoreError):
        proxied.resume(1)


@in_buckets("minio", "gcs", "azurite")
def test_a_creation_whose_answer_was_lost_knows_whose_the_object_is(run, proxied, gate):
    run.store.create("theirs", b"other")
    won = []
    for name in ("ours", "theirs"):
        spoil_first(gate, "lost answer")
        won.append(proxied.store.create(name, b"mine"))
    assert won == [True, False]


@in_buckets("minio")
def test_a_deletion_that_finds_nothing_is_done_and_a_conflict_is_repeated(proxied, gate):
    gate.spoil("404", "DELETE")
    proxied.store.remove("never-there")
    spoil_first(gate, "409", "PUT")
    assert (proxied.store.create("claim", b""), gate.spoiled) == (True, ["404", "409"])


@in_buckets("minio", "gcs", "azurite")
@pytest.mark.parametrize(("fault", "tries"), [("403", 1), ("503", 6), ("reset", 6)])
def test_a_refusal_is_not_repeated_and_an_outage_is_reported_in_steady_words(proxied, gate, fault, tries):
    gate.spoil(fault)
    said = []
    for _ in range(2):
        with pytest.raises(StoreError, match=f"Cannot write {proxied.store.url}/claim at") as refused:
            proxied.store.create("claim", b"")
        said.append(str(refused.value))
    assert (len(gate.spoiled), said[0]) == (2 * tries, said[1])


@in_buckets("minio", "gcs", "azurite")
def test_a_stalled_request_times_out_and_is_repeated(run, proxied, gate, monkeypatch):
    monkeypatch.setattr(transport, "READ_SECONDS", 1)
    run.store.create("claim", b"")
    spoil_first(gate, "stall")
    assert (proxied.store.children(""), gate.spoiled) == (["claim"], ["stall"])
