"""`keepstep checkpoints`, by URL and by folder. tests/e2e has it by job."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import NOT_RESUMABLE
from keepstep_agent.storage.errors import StoreError
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.transfer import commit
from keepstep_client.checkpoints.locating import locate
from keepstep_client.commands.checkpoints import app
from keepstep_client.errors import KeepstepError
from tests.runs import Run, in_buckets


@pytest.fixture
def run(location, tmp_path):
    run = Run(location, tmp_path / "pod")
    for step, loss in ((10, 0.5), (20, 0.25), (30, 0.75), (40, None)):
        run.commit(1, step, loss)
    run.commit(1, 50, **{NOT_RESUMABLE: b""})
    run.tamper(1, 35, "weights", b"uncommitted")
    return run


@pytest.fixture
def keepstep(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = {
        "AWS_ENDPOINT_URL": location.endpoint,
        "AWS_ACCESS_KEY_ID": location.access_key,
        "AWS_SECRET_ACCESS_KEY": location.secret_key,
    }
    return lambda *arguments, answer=None: CliRunner().invoke(
        app, arguments, answer, env, catch_exceptions=False
    )


def test_list_shows_each_checkpoint_and_what_is_special_about_it(keepstep, run):
    header, *rows = (line.split() for line in keepstep("list", run.store.url).stdout.splitlines())
    assert header == ["ID", "STEP", "COMMITTED", "SIZE", "SCORE", "NOTE"]
    assert [row[1] for row in rows] == ["10", "20", "30", "35", "40", "50"]
    assert [rows[each][-2:] for each in (1, 3, 5)] == [
        ["loss=0.25", "best"],
        ["not", "committed"],
        ["not", "resumable"],
    ]


def test_verify_names_what_is_damaged(keepstep, run):
    assert keepstep("verify", run.store.url).stdout.count(": sound") == 5
    run.tamper(1, 20, "weights", b"1:21")
    with pytest.raises(KeepstepError, match="1 of 5"):
        keepstep("verify", run.store.url)
    assert keepstep("verify", f"{run.store.url}/{CheckpointId(1, 10).folder}").exit_code == 0


@pytest.mark.parametrize(
    ("suffix", "options", "step"),
    [("", [], 40), ("", ["--checkpoint=Best"], 20), ("/checkpoints/000001-000000000050/", [], 50)],
)
def test_pull_shows_progress_and_brings_the_chosen_one(keepstep, run, tmp_path, suffix, options, step):
    result = keepstep("pull", run.store.url + suffix, "deep/out", *options)
    assert (tmp_path / "deep/out/weights").read_text() == f"1:{step}"
    assert "bytes" in result.stderr


def test_pull_brings_a_model_and_a_plain_scripts_files_as_they_were(keepstep, run, tmp_path):
    (tmp_path / "source/mirror").mkdir(parents=True)
    (tmp_path / "source/mirror/a.pb").write_text("graph")
    commit(run.store, "models/000001-000000000001", CheckpointId(1, 1), tmp_path / "source")
    keepstep("pull", run.store.url, "out", "--model")
    assert (tmp_path / "out/a.pb").read_text() == "graph"


def test_pull_overwrites_nothing_and_leaves_nothing_damaged(keepstep, run, tmp_path):
    with pytest.raises(KeepstepError, match="exists already"):
        keepstep("pull", run.store.url, "pod")
    run.tamper(1, 40, "weights", b"cut")
    with pytest.raises(KeepstepError, match="3 bytes instead of 4"):
        keepstep("pull", run.store.url, "out")
    run.tamper(1, 40, "manifest.json", b'{"format": 3}')
    with pytest.raises(KeepstepError, match="upgrade Keepstep"):
        keepstep("pull", run.store.url, "out")
    assert [each.name for each in tmp_path.iterdir()] == ["pod"]


def test_prune_asks_first_and_trusts_no_damaged_checkpoint(keepstep, run):
    with pytest.raises(KeepstepError, match="Nothing was deleted"):
        keepstep("prune", run.store.url, "--keep-last=1", answer="n")
    run.tamper(1, 40, "weights", None)
    with pytest.raises(KeepstepError, match="is damaged"):
        keepstep("prune", run.store.url, "--keep-last=1", "--yes")
    assert run.steps() == [10, 20, 30, 40, 50]
    run.tamper(1, 40, "weights", b"1:40")
    keepstep("prune", run.store.url, "--keep-last=1", answer="y")
    assert [int(name[7:]) for name in run.store.children("checkpoints")] == [20, 40, 50]


@in_buckets("gcs", "azurite")
def test_the_other_clouds_urls_work_with_their_keys(keepstep, place, tmp_path, monkeypatch):
    run = Run(place, tmp_path / "pod")
    for step in (10, 20):
        run.commit(1, step)
    monkeypatch.setenv(place.secret_key_name, place.secret_key)
    if place.ca_file:
        monkeypatch.setenv("AWS_CA_BUNDLE", place.ca_file)
    reach = (place.url, f"--endpoint={place.endpoint}")
    assert keepstep("verify", *reach).stdout.count(": sound") == 2
    keepstep("pull", *reach, "out")
    keepstep("prune", *reach, "--keep-last=1", "--yes")
    assert ((tmp_path / "out/weights").read_text(), run.steps()) == ("1:20", [20])


@in_buckets("gcs", "azurite")
def test_a_keyless_jobs_run_is_read_with_the_users_key_for_its_own_cloud(place, tmp_path, monkeypatch):
    checkpoint = Run(place, tmp_path / "pod").commit(1, 10)
    monkeypatch.setenv(place.secret_key_name, place.secret_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "of another cloud")
    monkeypatch.setenv("AWS_CA_BUNDLE", place.ca_file or "")
    storage = {"url": place.url, "identity": "Workload", "endpoint": place.endpoint}
    job = {"status": {"phase": "Succeeded", "run": {"url": place.url}, "storage": storage}}
    with locate("train", SimpleNamespace(find=lambda *_: job), None) as found:
        assert found.store.children("checkpoints") == [str(checkpoint)]


@in_buckets("azurite")
def test_azures_refusal_says_how_the_url_was_read(place, tmp_path):
    store = Run(replace(place, url="az://runs/prefix/run"), tmp_path).store
    with pytest.raises(StoreError, match="account runs, container prefix"):
        store.children("")


def test_a_volumes_folder_works_like_a_url(keepstep, tmp_path):
    Run(Location("volume://v/ns/run", mount=str(tmp_path)), tmp_path / "pod").commit(1, 10)
    assert keepstep("verify", "ns/run").stdout == "checkpoints/000001-000000000010: sound\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["s3://no-such-bucket/run"], "NoSuchBucket"),
        (["ftp://bucket/run"], "must start with s3://"),
        (["az://account"], "az://account/container"),
        (["az://runs@account/run"], "az://account/container"),
        (["az://account.blob.core.windows.net/runs/run"], "az://account/container"),
        (["volume://runs/ns/run"], "is on a volume"),
        (["./nowhere"], "No such file"),
        (["."], "There is no checkpoint"),
        (["s3://bucket/run", "--endpoint=minio:9000"], "--endpoint must look like"),
    ],
)
def test_a_wrong_run_is_named(keepstep, arguments, words):
    with pytest.raises(KeepstepError, match=words):
        keepstep("list", *arguments)
