"""What is deleted, and when nothing is."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage.buckets.bucket import PART_BYTES
from keepstep_agent.storage.catalog import list_checkpoints
from keepstep_agent.storage.claims import put_up_fence
from keepstep_agent.storage.pruning import abort_uploads_before
from tests.runs import in_buckets, on_every_store


@on_every_store
def test_surplus_and_unfinished_uploads_go_whole_and_the_best_stays(run):
    for step, loss in ((9, 1), (10, 2), (100, 3), (101, 3)):
        run.commit(1, step, loss, **{"sub/folder/file": b"x"})
    run.store.create("scores/000001-000000000010.json", b"{}")
    run.tamper(1, 101, "manifest.json", None)
    run.tamper(2, 999, "under-way", b"x")
    run.prune(run.commit(2, 110, 4), last=2)
    assert (run.steps(), run.store.children("scores")) == ([9, 100, 110], [])
    for gone in (10, 101):
        assert run.store.read(f"{CheckpointId(1, gone).folder}/sub/folder/file") is None
    assert [each.step for each in list_checkpoints(run.store)] == [9, 100, 110, 999]


def test_a_writer_prunes_nothing_once_a_newer_leader_is_choosing(run):
    run.resume(1)
    run.commit(1, 10)
    put_up_fence(run.store, 2)
    run.prune(run.commit(1, 20))
    assert run.steps() == [10, 20]


@in_buckets("minio", "seaweedfs")
def test_the_open_uploads_of_earlier_writers_are_aborted(run):
    client = run.store._client
    bucket, _, prefix = run.store.url.removeprefix("s3://").partition("/")
    dead, live = (f"{prefix}/{CheckpointId(writer, 50).folder}/data" for writer in (1, 2))
    neighbour = f"{prefix}-other/{CheckpointId(1, 50).folder}/data"
    for key in (dead, live, neighbour):
        upload = client._create_multipart_upload(bucket, key, {})
        client._upload_part(bucket, key, bytes(PART_BYTES), None, upload, 1)
    abort_uploads_before(run.store, CheckpointId(2, 20))
    left = [
        len(client._list_multipart_uploads(bucket, prefix=key).uploads) for key in (dead, live, neighbour)
    ]
    assert left == [0, 1, 1]


@pytest.mark.slow
@in_buckets("minio", "seaweedfs")
def test_more_than_a_page_of_checkpoints_is_listed_whole(run):
    def begin(step):
        run.store.upload(f"{CheckpointId(1, step).folder}/weights", io.BytesIO(), 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(begin, range(1005)))
    run.commit(1, 2000)
    assert run.resume(1) == "1:2000"
