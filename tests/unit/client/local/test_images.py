import hashlib
import json
import re
import tarfile
from pathlib import Path
from unittest import mock

import pytest

from keepstep_client import assets
from keepstep_client.local import cache, lifecycle
from keepstep_client.local.images import HOROVOD, JAX, MINIO, STANDARD, TORCH, WORKER
from keepstep_client.local.native import builder
from keepstep_client.local.native.oci import Layout

LOCAL = "client/keepstep_client/local"
RECIPES = (*STANDARD, JAX, TORCH, HOROVOD)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_the_context_is_what_the_dockerfile_copies(recipe):
    copied = re.findall(r"^COPY (?!--from)(\S+)", assets.path(recipe.dockerfile).read_text(), re.MULTILINE)
    assert sorted(copied) == sorted(recipe.sources)
    let_in = re.findall("^!(.*)", assets.path(".dockerignore").read_text(), re.MULTILINE)
    assert all(any(Path(source).is_relative_to(each) for each in let_in) for source in copied)
    with recipe.context() as context:
        assert all(list(context.glob(source)) for source in copied)
        assert not list(context.rglob("__pycache__"))


def test_the_examples_and_prometheus_run_only_images_that_are_built():
    files = [*assets.path("examples").rglob("*.yaml"), assets.path(f"{LOCAL}/prometheus.yaml")]
    named = {name for file in files for name in re.findall(r"image: (\S+)", file.read_text())}
    assert {WORKER.name} < named <= {recipe.name for recipe in RECIPES}


def test_only_the_torch_image_is_given_this_machines_wheels(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} https://example.com/cpu")
    assert builder._link_options(WORKER) == []
    assert builder._link_options(TORCH) == [
        f"--build-arg=PIP_FIND_LINKS={tmp_path} https://example.com/cpu",
        f"--volume={tmp_path}:{tmp_path}:ro",
    ]


def test_minios_tag_and_its_installer_follow_their_pins():
    version = MINIO.name.rpartition(":")[2]
    assert f"minio-server=={version}." in assets.path("charts/minio_image/packages.txt").read_text()
    (installer,) = re.findall(r"py-rattler==\S+", assets.path(MINIO.dockerfile).read_text())
    assert installer in assets.path("constraints.txt").read_text().split()


@pytest.mark.parametrize(
    ("prefix", "run", "copy"),
    [
        ("", "STEP 6/13: RUN pip install", "STEP 7/13: COPY a b"),
        ("", "[1/2] STEP 6/13: RUN pip install", "[1/2] STEP 7/13: COPY a b"),
        ("", "Step 6/13 : RUN pip install", "Step 7/13 : COPY a b"),
        ("#9 12.3 ", "#9 [ 6/13] RUN pip install", "#10 [ 7/13] COPY a b"),
        ("#9 12.3 ", "#9 [packages 6/13] RUN pip install", "#10 [stage-1 7/13] COPY a b"),
    ],
    ids=["buildah", "buildah in stages", "docker", "buildkit", "buildkit in stages"],
)
def test_a_build_tells_its_slow_steps(prefix, run, copy):
    pip = [
        "Downloading six-1.17.0-py2.py3-none-any.whl (11 kB)",
        "Downloading tensorflow-2.22.0-cp311-cp311-manylinux_2_27_x86_64.whl (572.6 MB)",
        "Installing collected packages: six, tensorflow",
    ]
    said = []
    read = WORKER.reader(said.append)
    for line in (run, *(prefix + each for each in pip), copy):
        read(line)
    assert [each.removeprefix("Building keepstep/worker:dev: ") for each in said] == [
        "step 6/13",
        "step 6/13, downloading tensorflow (572 MB)",
        "step 6/13, installing the packages",
    ]


@pytest.fixture
def layout(tmp_path):
    """Two images that share their first layer."""

    def blob(text):
        digest = hashlib.sha256(text.encode()).hexdigest()
        cache.write(tmp_path / "oci/blobs/sha256" / digest, text)
        return {"digest": f"sha256:{digest}", "size": len(text)}

    def image(tag):
        manifest = {"config": blob(f"{tag} config"), "layers": [blob("tensorflow"), blob(f"{tag} code")]}
        return {**blob(json.dumps(manifest)), "annotations": {"org.opencontainers.image.ref.name": tag}}

    cache.write(tmp_path / "oci/index.json", json.dumps({"manifests": [image("old"), image("new")]}))
    return Layout(tmp_path / "oci")


def test_an_export_leaves_out_what_the_node_has(layout, tmp_path):
    with (tmp_path / "image.tar").open("wb") as archive:
        layout.export({"worker": layout.images()["new"]}, archive, without=layout.images()["old"].blobs)
    with tarfile.open(tmp_path / "image.tar") as tar:
        contents = {tar.extractfile(member).read() for member in tar}
    assert {b"new code", b"new config"} <= contents
    assert b"tensorflow" not in contents


def test_pruning_keeps_shared_layers(layout):
    layout.keep_only({"new"})
    contents = {blob.read_text() for blob in layout.folder.glob("blobs/*/*")}
    assert list(layout.images()) == ["new"]
    assert {"tensorflow", "new code"} <= contents
    assert "old code" not in contents


@pytest.mark.parametrize(
    ("asked", "more"),
    [({}, []), ({"torch": True}, [TORCH]), ({"jax": True, "horovod": True}, [JAX, HOROVOD])],
)
def test_up_builds_the_other_frameworks_images_only_when_asked(asked, more, monkeypatch):
    backend = mock.Mock(programs=(), nodes=["node"], **{"build.return_value": "sha256:0"})
    monkeypatch.setattr(lifecycle, "_recorded", lambda: backend)
    for name in ("cache", "clients", "installation", "programs"):
        monkeypatch.setattr(lifecycle, name, mock.MagicMock())
    lifecycle.up(lambda _: None, **asked)
    assert [each.args[0] for each in backend.build.call_args_list] == [*STANDARD, *more]
