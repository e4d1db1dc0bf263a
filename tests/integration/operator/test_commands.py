"""The `keepstep` command against a real API server. tests/e2e/test_week.py has what needs pods."""

import json

import pytest
import yaml

from keepstep.protocol.records import Outcome, Report
from keepstep_client import Client, NotFoundError, WaitTimeoutError, assets
from tests.command import Keepstep
from tests.integration.operator.sites import trainer
from tests.kubectl import training_job
from tests.repeats import repeats
from tests.unit.client.test_convert import replica, tfjob
from tests.waiting import eventually


@pytest.fixture
def keepstep(site):
    return Keepstep(site.env)


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "train.py").write_text("print('hello')")
    return path


def test_it_has_kubectls_habits(site, kubectl, keepstep):
    site.apply(training_job("first"), training_job("second"))
    site("label", "tj", "second", "team=a")
    outside, kubeconfig = Keepstep(kubectl.env), site.env["KUBECONFIG"]

    def names(*arguments):
        return [each["metadata"]["name"] for each in outside.json(*arguments)["items"]]

    assert names("list") == []
    assert (
        names("-n", site.namespace, "list")
        == names("list", f"--kubeconfig={kubeconfig}")
        == ["first", "second"]
    )
    assert names("list", "-A", "-l", "team=a") == ["second"]
    assert "nowhere" in outside.fails("list", "--context=nowhere")
    assert yaml.safe_load(keepstep("describe", "tj/first", "-o", "yaml"))["kind"] == "TrainingJob"
    table = keepstep("keepstep", "list", program="kubectl")
    assert [line.split()[:2] for line in table.splitlines()[:2]] == [["NAME", "PHASE"], ["first", "Pending"]]
    assert "\x1b" not in table


def test_shells_and_kubectl_complete_commands_and_names(site, keepstep):
    site.apply(training_job("first"))
    completes = 'eval "$(keepstep completion bash)"; COMP_WORDS=(keepstep logs fi) COMP_CWORD=2'
    assert (
        keepstep("-c", f"{completes}; _keepstep_completion keepstep; echo $COMPREPLY", program="bash")
        == "first\n"
    )
    assert keepstep("__complete", "keepstep", "desc", program="kubectl").split()[0] == "describe"
    assert keepstep("__complete", "keepstep", "watch", "", program="kubectl").split()[0] == "first"


def test_a_script_can_tell_each_ending_by_its_exit_code(served):
    keepstep = Keepstep(served.env)
    served.apply(training_job("doomed", role={"replicas": 1}, backoffLimit=0))
    assert f"no TrainingJob --all in namespace {served.namespace}" in keepstep.fails("delete", "--", "--all")
    assert "no duration" in keepstep.fails("wait", "doomed", "--timeout=soon", code=2)
    assert "is Pending" in keepstep.fails("wait", "doomed", "--timeout=1s", code=4)
    served.run_pods("doomed", replicas=1)
    ended = trainer({"terminated": {"exitCode": 137, "reason": "OOMKilled"}})
    served.set_status("pod", "doomed-worker-0-1", phase="Failed", containerStatuses=[ended])
    assert "ran out of memory" in keepstep.fails("wait", "doomed", code=3)
    assert keepstep.attempt("watch", "doomed").returncode == 3
    assert "memory limit" in keepstep("describe", "doomed").partition("Likely fix:")[2]
    assert "no edit can change that" in keepstep.fails("resume", "doomed")


@pytest.mark.slow
def test_one_flag_gives_up_at_the_first_fault_and_notes_reach_every_command(served, script):
    keepstep = Keepstep(served.env)
    submitted = keepstep.attempt("submit", script, "--image=tf", "--objective=val_auc", "--backoff-limit=0")
    assert "--maximize" in submitted.stderr
    served.run_pods("train", replicas=1)
    report = Report(outcome=Outcome.FAILED, notes={"Data/shards": "Each example is read twice."})
    ended = trainer({"terminated": {"exitCode": 1, "message": report.to_json()}})
    served.set_status("pod", "train-worker-0-1", phase="Failed", containerStatuses=[ended])
    waited = keepstep.fails("wait", "train", code=3)
    for said in (waited, keepstep.attempt("watch", "train").stdout, keepstep("describe", "train")):
        assert ("--maximize" in said, "read twice" in said) == (True, True)
    eventually(lambda: "Failed" in served.reasons("train"))
    assert [served.reasons("train").count(each) for each in ("Objective", "Data", "Restarting")] == [1, 1, 0]


@pytest.mark.parametrize(("exit_code", "ours"), [(1, 3), *repeats((0, 0))])
def test_a_job_that_expires_at_once_is_seen_to_end(served, tmp_path, exit_code, ours):
    keepstep = Keepstep(served.env)
    served.apply(training_job("brief", role={"replicas": 1}, backoffLimit=0, ttlSecondsAfterFinished=0))
    served.run_pods("brief", replicas=1)
    report = Report(outcome=Outcome.FAILED if exit_code else Outcome.FINISHED)
    ended = trainer({"terminated": {"exitCode": exit_code, "message": report.to_json()}})
    with keepstep.start("watch", "brief", output=tmp_path / "said") as watch:
        eventually((tmp_path / "said").read_text)
        served.set_status(
            "pod", "brief-worker-0-1", phase="Failed" if exit_code else "Succeeded", containerStatuses=[ended]
        )
        assert watch.wait(60) == ours, (tmp_path / "said").read_text()
    eventually(lambda: not served.get("tj")["items"])


def test_submit_creates_a_job_that_owns_its_code_and_leaves_nothing_if_refused(site, keepstep, script):
    job = keepstep.json("submit", script, "--image=tf", "--workers=2", "--gpus=1")
    assert [job["spec"]["roles"]["worker"][each] for each in ("replicas", "gpus")] == [2, 1]
    assert "train already" in keepstep.fails("submit", script, "--image=tf")
    assert "checkpoints.run" in keepstep.fails("submit", script, "--image=tf", "--name=other", "--run=a/b")
    (code,) = site.get("configmaps")["items"]
    assert code["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]


def test_a_dry_run_asks_no_cluster_and_its_texts_reach_one_as_texts(site, script):
    texts = [
        "1e-4",
        "y",
        "08",
        "0x10",
        "1_000",
        "12:30",
        "null",
        "",
        "a: b",
        "2024-01-01",
        ".5",
        "=",
        "a\nb ",
    ]
    flags = [f"--parameter=p{number}={text}" for number, text in enumerate(texts)]
    offline = Keepstep({**site.env, "KUBECONFIG": str(script.with_name("none"))})
    site.apply(offline("submit", script, "--image=tf", "--dry-run", *flags))
    assert site.get("tj", "train")["spec"]["parameters"] == {f"p{at}": text for at, text in enumerate(texts)}


def test_what_convert_writes_is_accepted(site, keepstep):
    gpu = {
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "ports": [{"name": "tfjob-port", "containerPort": 5}],
    }
    roles = {
        "master": replica(gpu, {"restartPolicy": "Never"}),
        "PS": replica(),
        "Worker": replica(),
        "Evaluator": replica(),
    }
    policy = {"activeDeadlineSeconds": 9, "ttlSecondsAfterFinished": 0, "schedulingPolicy": {"queue": "q"}}
    small = [
        tfjob({"Master": replica()}),
        tfjob({"Chief": replica(), "Evaluator": replica()}, {"name": "two"}),
    ]
    others = json.dumps([tfjob(roles, {"name": "Odd_Name.1"}, runPolicy=policy), *small])
    examples = (assets.path(f"examples/{kind}.yaml") for kind in ("tfjob", "pytorchjob"))
    result = keepstep.attempt("convert", *examples, "-", stdin=others)
    assert "dropped  spec.runPolicy.cleanPodPolicy" in result.stderr
    assert site("create", "--dry-run=server", "-f", "-", stdin=result.stdout).count("created") == 5


def test_doctor_names_what_is_missing(new_site):
    site = new_site("storage.url=s3://bucket", "storage.secretName=absent")
    result = Keepstep(site.env).attempt("doctor", "-o", "json")
    found = {each["check"]: each for each in json.loads(result.stdout)}
    assert [each["result"] for each in found.values()] == [*["ok"] * 3, *["failed"] * 2, "unknown", "warning"]
    assert (result.returncode, "absent" in found["Storage"]["message"]) == (1, True)


@pytest.mark.slow
def test_doctor_fails_if_a_files_store_stays_unproven(site, tmp_path):
    site("create", "role", "submit", "--verb=create", "--resource=trainingjobs.keepstep.dev,configmaps")
    site("create", "rolebinding", "submit", "--role=submit", "--user=ann")
    config = json.loads(site("config", "view", "--raw", "--minify", "--output=json"))
    config["users"][0]["user"]["as"] = "ann"
    (kubeconfig := tmp_path / "ann").write_text(json.dumps(config))
    (file := tmp_path / "job.json").write_text(json.dumps(training_job("mine")))
    ann = Keepstep({**site.env, "KUBECONFIG": str(kubeconfig)})
    for options, code, right in (
        ([], 0, "list Deployments"),
        (["-f", file], 1, "cannot get resource"),
    ):
        result = ann.attempt("doctor", "-o", "json", *options)
        said = {each["check"]: each["message"] for each in json.loads(result.stdout)}["TestJob"]
        assert (result.returncode, "not proven" in said, right in said) == (code, True, True), result.stdout


def test_python_steers_a_job_and_raises_by_kind(served, script, monkeypatch):
    monkeypatch.setenv("PATH", served.env["PATH"])
    monkeypatch.setenv("KUBECACHEDIR", served.env["KUBECACHEDIR"])
    client = Client(kubeconfig=served.env["KUBECONFIG"])
    job = client.submit(script, ["--fast"], image="tf", parameters={"rate": 0.1})
    with pytest.raises(WaitTimeoutError):
        job.wait(timeout=0)
    job.suspend()
    job.scale(3)
    assert job.wait(until="Suspended", timeout=60).workers == 3
    assert [each.name for each in client.jobs()] == ["train"]
    job.delete(wait=False)
    with pytest.raises(NotFoundError):
        job.status()
