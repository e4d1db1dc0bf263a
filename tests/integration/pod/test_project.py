"""Code, requirements, inputs, caches and outputs, under a real agent and launcher."""

import io
import json
import os
import signal
import sys
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keepstep.protocol.folder import AttemptFolder
from keepstep.protocol.project import ProjectFolder
from keepstep_agent.project.outputs import OutputFiles
from keepstep_agent.status import Status
from keepstep_agent.storage import open_store
from keepstep_agent.storage.layout import shared_beside
from keepstep_agent.storage.snapshots import store_snapshot
from keepstep_client.checkpoints import files
from keepstep_client.checkpoints.results import Results
from keepstep_client.submit.building import built
from keepstep_client.submit.options import as_options
from keepstep_client.submit.submission import Submission
from tests.integration.pod.pod import PRELUDE
from tests.proxy import serving
from tests.waiting import eventually

CACHING = """
from keepstep.protocol.cache import Cache
def build(target):
    print("building", flush=True)
    (target / "rows").write_text("half")
    (folder.path / "building").touch()
    wait_for("go")
    assert not (folder.path / "fail").exists()
    (target / "rows").write_text(folder.pod_dir.name)
print("read", (Cache(folder.pod_dir).obtain("datasets/rows/1", build) / "rows").read_text())
"""


@pytest.fixture
def with_code(new_pod, on_volume, tmp_path):
    """Submits these files, and returns what makes a pod that runs them."""

    def submit(**project):
        for name, text in project.items():
            (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        with built(as_options({"code": tmp_path / "project", "image": "a"}), Submission, None) as bundle:
            shared = open_store(replace(on_volume, url=shared_beside(on_volume.url)))
            store_snapshot(shared, bundle.snapshot.sha256, bundle.snapshot.archive)
        code = bundle.job_spec["code"]
        needs = {"KEEPSTEP_REQUIREMENTS": code["requirements"]} if "requirements" in code else {}

        def start(sha256=code["sha256"], **variables):
            pod = new_pod(env={"KEEPSTEP_CODE_SHA256": sha256, **needs})
            pod.env = {name: each for name, each in pod.env.items() if not name.startswith("PIP_")}
            pod.env |= {
                "KEEPSTEP_CODE_DIR": str(ProjectFolder(pod.path).workspace),
                "PIP_CONFIG_FILE": os.devnull,
                **needs,
                **variables,
            }
            return pod.launch("sh", "-c", 'cd "$KEEPSTEP_CODE_DIR" && exec "$0" train.py', sys.executable)

        return start

    return submit


@pytest.fixture
def index(tmp_path):
    """A package index on loopback, and what publishes a package there."""

    def publish(name, version):
        (folder := tmp_path / "index" / name).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", f"VERSION = '{version}'")
            about = f"{name}-{version}.dist-info"
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        yield {"PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}, publish


def last_line(pod):
    code, report = pod.ended()
    assert code == 0, report
    return report.log_tail.splitlines()[-1]


def test_each_attempt_begins_with_the_snapshot_and_may_write_to_it(with_code):
    script = """
from net import NAME
with open("log.txt", "a") as log: log.write("!")
print(NAME, open("log.txt").read(), flush=True)
if folder.attempt == 1:
    write_record(folder.progress, Progress("Training", can_wait=True))
    signal.signal(signal.SIGTERM, lambda *_: (announce("Stopped"), sys.exit(75)))
    wait_for("never")
"""
    pod = with_code(**{"train.py": PRELUDE + script, "log.txt": "shipped", "src/net.py": "NAME = 'net'"})()
    pod.reach("Training")
    pod.assign("Stop", successor=2, may_stay=True)
    eventually(lambda: pod.current.live_report().outcome)
    pod.attempt = 2
    pod.assign("Start")
    assert last_line(pod) == "net shipped!"


def test_a_script_may_make_its_outputs_anew_and_a_package_src_hides_nothing(with_code, on_volume):
    script = """
import os, shutil, pytest
from src.pytest import NAME
shutil.rmtree("outputs")
os.mkdir("outputs")
open(f"outputs/{NAME}", "w").close()
print(pytest.main.__name__)
"""
    pod = with_code(**{"train.py": script, "src/__init__.py": "", "src/pytest.py": "NAME = 'plot'"})()
    assert (last_line(pod), list(files.outputs_of(Results(open_store(on_volume))))) == ("main", ["plot"])


def test_outputs_that_are_a_link_are_warned_of(with_code):
    script = "import os; os.rmdir('outputs'); os.symlink('.', 'outputs')"
    code, report = with_code(**{"train.py": script})().ended()
    assert (code, "No outputs are stored" in report.warning) == (0, True)


def test_code_that_is_missing_or_damaged_is_refused(with_code, on_volume):
    start = with_code(**{"train.py": ""})
    open_store(replace(on_volume, url=shared_beside(on_volume.url))).create(
        f"code/{'1' * 64}.tar.gz", b"other"
    )
    for digit, words in (("0", "it is not there"), ("1", "does not match its checksum")):
        report = start(sha256=digit * 64).ended()[1]
        assert (report.refusal, words in report.storage_error) == ("CodeUnavailable", True)


def test_a_replacement_has_the_same_packages_whatever_the_index_has_by_then(with_code, index):
    variables, publish = index
    for name in ("tiny", "six"):
        publish(name, "99")
    # The image has pytest, which the index lacks, and an older six.
    project = "[project]\ndependencies = ['tiny', 'pytest', 'six>=99']"
    script = "import six, tiny; print(tiny.VERSION, six.VERSION)"
    start = with_code(**{"train.py": script, "pyproject.toml": project})
    assert last_line(start(**variables)) == "99 99"
    publish("tiny", "100")
    assert last_line(start(**variables)) == last_line(start(PIP_INDEX_URL="http://127.0.0.1:1")) == "99 99"
    assert not hasattr(__import__("six"), "VERSION")


def test_a_failed_installation_is_a_refusal_in_pips_words(with_code, index):
    report = with_code(**{"train.py": "", "pyproject.toml": "project.dependencies = ['absent']"})(
        **index[0]
    ).ended()[1]
    assert (report.outcome, report.script_refusal) == ("Failed", "RequirementsFailed")
    assert "No matching distribution found for absent" in report.script_refusal_message


def test_a_script_waits_for_its_inputs_which_a_pod_fetches_once(new_pod, bucket, proxied, proxy):
    name, client = bucket
    for key in ("images/a/1", "images/b/2", "images-old/3"):
        client.put_object(name, key, io.BytesIO(bytes(1000)), 1000)
    proxy.spoil("503", "GET", "images/b/2")
    pod = new_pod(proxied, env={"KEEPSTEP_INPUTS": json.dumps({"data": f"s3://{name}/images"})})
    pod.env["KEEPSTEP_INPUT_DIR"] = str(inputs := ProjectFolder(pod.path).inputs)
    pod.launch_code("print(*sorted(os.listdir(os.environ['KEEPSTEP_INPUT_DIR'] + '/data')))")
    eventually(lambda: "images/b/2" in (json.loads(pod.get("/status"))["storage_error"] or ""))
    assert json.loads(pod.get("/status"))["preparing"] == "downloads the inputs: 50% of 2 kB"
    assert not pod.folder.started.exists()
    # Whatever would fetch this again would find it gone.
    client.remove_object(name, "images/a/1")
    pod.agent.kill()
    pod.agent.wait()
    proxy.heal()
    pod.start_agent()
    assert last_line(pod) == "a b"
    assert (json.loads(pod.get("/status"))["preparing"], (inputs / "data/a/1").stat().st_mode & 0o222) == (
        None,
        0,
    )


def builders(new_pod):
    """The first builds, and the second waits for it."""
    pods = []
    for index in (0, 1):
        pods.append(new_pod(attempt=1, index=index, workers=["127.0.0.1:1"] * 2).launch_code(CACHING))
        eventually((pods[0].folder.path / "building").exists)
    eventually(lambda: any((pods[1].path / "cache/requests").iterdir()))
    (pods[1].folder.path / "go").touch()
    return pods


def test_one_pod_builds_a_cache_for_the_others_and_for_later_jobs(new_pod, on_volume):
    first, second = builders(new_pod)
    (first.folder.path / "go").touch()
    later = new_pod(replace(on_volume, url="volume://runs/ns/later")).launch_code(CACHING)
    assert [last_line(each) for each in (first, second, later)] == ["read pod-0"] * 3
    assert "building" not in second.ended()[1].log_tail + later.ended()[1].log_tail


def test_a_cache_is_shared_only_by_jobs_with_the_same_inputs(new_pod, bucket, proxied):
    script = """
from keepstep.protocol.cache import Cache
def build(target):
    (target / "rows").write_text((folder.pod_dir / "inputs/data/rows").read_text() + folder.pod_dir.name)
print((Cache(folder.pod_dir).obtain("datasets/rows/1", build) / "rows").read_text())
"""
    (name, client), said = bucket, []
    for number, content in enumerate((b"old ", b"old ", b"new ")):
        client.put_object(name, "rows", io.BytesIO(content), len(content))
        run = replace(proxied, url=f"s3://{name}/ns/run-{number}")
        pod = new_pod(run, env={"KEEPSTEP_INPUTS": json.dumps({"data": f"s3://{name}/rows"})})
        pod.env["KEEPSTEP_INPUT_DIR"] = str(ProjectFolder(pod.path).inputs)
        said.append(last_line(pod.launch_code(script)))
    assert said == ["old pod-0", "old pod-0", "new pod-2"]


def test_a_builder_that_fails_leaves_nothing_and_another_takes_over(new_pod):
    first, second = builders(new_pod)
    for name in ("fail", "go"):
        (first.folder.path / name).touch()
    assert last_line(second) == "read pod-1"


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["script", "pod"])
def test_a_builder_that_dies_leaves_nothing_and_another_takes_over(new_pod, victim):
    first, second = builders(new_pod)
    if victim == "pod":
        first.agent.kill()
    first.launcher.send_signal(signal.SIGUSR1)  # which it passes on, and which ends the script
    assert last_line(second) == "read pod-1"


@pytest.mark.slow
def test_of_two_builders_all_read_what_the_first_has_stored(new_pod):
    first, second = builders(new_pod)
    first.agent.send_signal(signal.SIGSTOP)
    (first.folder.path / "go").touch()
    assert last_line(second) == "read pod-1"
    first.agent.send_signal(signal.SIGCONT)
    assert last_line(first) == "read pod-1"


def test_the_outputs_of_all_pods_and_attempts_are_stored_before_they_report(new_pod, on_volume, tmp_path):
    script = """
from pathlib import Path
outputs, who = Path(os.environ["KEEPSTEP_OUTPUT_DIR"]), f"{folder.attempt}-{os.environ['KEEPSTEP_RANK']}"
(outputs / "own").mkdir()
for name in ("plot", f"own/{who}"): (outputs / name).write_text(who)
(outputs / "link").symlink_to("/etc/hostname")
sys.exit(folder.attempt == 1)
"""
    for attempt in (1, 2):
        pods = [new_pod(attempt=attempt, index=index, workers=["127.0.0.1:1"] * 2) for index in (0, 1)]
        reports = [each.ended()[1] for each in [pod.launch_code(script) for pod in pods]]
    assert "'link' is not stored" in reports[0].warning
    files.pull(Results(open_store(on_volume)), "outputs", pulled := tmp_path / "pulled")
    found = {str(each.relative_to(pulled)): each.read_text() for each in pulled.rglob("*") if each.is_file()}
    assert found == {"plot": "2-0", **{f"own/{each}": each for each in ("1-0", "1-1", "2-0", "2-1")}}


def test_an_output_that_two_attempts_wrote_does_not_come_back_once_deleted(on_volume, tmp_path):
    (plot := ProjectFolder(tmp_path / "pod").outputs / "plot").parent.mkdir(parents=True)
    outputs = OutputFiles(Status(AttemptFolder(tmp_path / "pod", 1)), store := open_store(on_volume))
    for writer in (1, 2):
        plot.write_text("x" * writer)
        outputs.store(writer, "0", is_last=True)
    assert files.outputs_of(Results(store))["plot"].size == 2
    plot.unlink()
    outputs.store(2, "0", is_last=True)
    assert files.outputs_of(Results(store)) == {}


@pytest.mark.slow
def test_outputs_are_stored_while_the_script_runs_and_go_with_their_files(new_pod, on_volume):
    def stored():
        return list(files.outputs_of(Results(open_store(on_volume))))

    script = """
os.chdir(os.environ["KEEPSTEP_OUTPUT_DIR"])
open("draft", "w").close()
wait_for("go")
os.rename("draft", "final")
"""
    pod = new_pod().launch_code(script)
    assert eventually(stored, seconds=60) == ["draft"]
    (pod.folder.path / "go").touch()
    assert (pod.ended()[0], stored()) == (0, ["final"])
