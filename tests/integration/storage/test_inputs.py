"""A job's inputs, from each kind of bucket."""

import io
import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest
from minio.versioningconfig import VersioningConfig

from keepstep.protocol.project import ProjectFolder
from keepstep_agent.project import inputs
from keepstep_agent.storage import open_store
from keepstep_agent.storage.errors import FatalError, StoreError
from tests.runs import in_buckets


@pytest.fixture
def put(place):
    def put(path, content):
        open_store(place).upload(f"data/{path}", io.BytesIO(content), len(content))

    return put


@pytest.fixture
def download(place, tmp_path):
    """Into a new pod of one run. Returns its files."""
    pods = itertools.count()

    def download(limit=None, through=place, **paths):
        (folder := ProjectFolder(tmp_path / f"pod-{next(pods)}")).inputs.mkdir(parents=True)
        urls = {name: each if "://" in each else f"{place.url}/data/{each}" for name, each in paths.items()}
        config = SimpleNamespace(
            inputs={name: replace(through, url=url) for name, url in urls.items()}, disk_limit=limit
        )
        inputs.download(config, open_store(place), folder, lambda _: None)
        found = (each for each in folder.inputs.rglob("*") if each.is_file())
        return {str(each.relative_to(folder.inputs)): each.read_bytes() for each in found}

    return download


@in_buckets("minio", "gcs", repeated=("seaweedfs", "azurite"))
def test_a_run_reads_what_it_first_saw_or_refuses(put, download, place):
    for path in ("images/größe 1+%.png", "images/a/b", "images-old/c", "model.bin", "model.bin.old"):
        put(path, path.encode())
    put("images/empty", b"")
    first = download(images="images", weights="model.bin")
    assert first == {
        **{path: path.encode() for path in ("images/größe 1+%.png", "images/a/b")},
        "images/empty": b"",
        "weights/model.bin": b"model.bin",
    }
    put("images/new", b"new")
    assert download(images="images", weights="model.bin") == first
    put("model.bin", b"MODEL.BIN")
    open_store(place).remove("data/images/a/b")
    for name, path in (("weights", "model.bin"), ("images", "images")):
        with pytest.raises(FatalError, match=f"input {name} .* has changed or gone") as refusal:
            download(**{name: path})
        assert refusal.value.refusal == "InputUnavailable"


@in_buckets("minio")
def test_a_bucket_with_versions_goes_on_giving_the_first(put, download, place, bucket):
    bucket[1].set_bucket_versioning(bucket[0], VersioningConfig("Enabled"))
    put("x/replaced", b"first")
    put("x/deleted", b"first")
    first = download(x="x/")
    put("x/replaced", b"other")
    open_store(place).remove("data/x/deleted")
    assert download(x="x/") == first == {"x/replaced": b"first", "x/deleted": b"first"}


@in_buckets("minio")
def test_what_cannot_be_had_is_refused_by_name(put, download, monkeypatch):
    for number in range(3):
        put(f"x/{number}", bytes(1000))
    for path, words in (("y", "no such object or folder"), ("s3://no-such-bucket/x", "no such bucket")):
        with pytest.raises(FatalError, match=words):
            download(x=path)
    with pytest.raises(FatalError, match=r"have 3 kB, and the pod's disk is limited to 2.5 kB.* --disk"):
        download(x="x", limit=2500)
    monkeypatch.setattr(inputs, "MOST_OBJECTS", 2)
    with pytest.raises(FatalError, match="more than 2 objects"):
        download(other="x")


@in_buckets("minio", repeated=("gcs", "azurite"))
def test_a_store_that_does_not_answer_is_no_missing_or_changed_input(put, download, place, gate):
    put("x/a", b"a")
    through = replace(place, endpoint=gate.endpoint)
    for _ in ("before it is pinned", "afterwards"):
        gate.spoil("503")
        with pytest.raises(StoreError):
            download(x="x", through=through)
        gate.heal()
        assert download(x="x", through=through) == {"x/a": b"a"}
