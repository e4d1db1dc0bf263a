"""The template reaches the pod, and a job that has finished lets go of what it held."""

import pytest

from tests.e2e.jobs import ONE, causes, shell_job, with_chief
from tests.kubectl import condition
from tests.waiting import eventually

pytestmark = pytest.mark.usefixtures("tidy")

BRIEF_GRACE = {"terminationGracePeriodSeconds": 3}


def until_gpus_are_free(kubectl, job):
    """The scheduler counts a pod's resources until its phase is final."""
    final = ("Succeeded", "Failed")
    eventually(lambda: all(pod["status"]["phase"] in final for pod in kubectl.pods(job).values()), every=0.5)


def test_the_template_reaches_the_pod(kubectl):
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    container = {"args": None, "resources": {"limits": {"cpu": 0.5}, "requests": {"cpu": 0.1}}}
    fills_shm = "head -c 100M /dev/zero >/dev/shm/batch"  # the runtime's own has 64 MiB
    job = shell_job(
        "template", fills_shm, container, role=ONE, pod={"tolerations": [toleration]}, backoffLimit=0
    )
    metadata = {"labels": {"team": "vision"}, "annotations": {"example.com/owner": "ada"}}
    job["spec"]["roles"]["worker"]["template"]["metadata"] = metadata
    kubectl.apply(job)
    kubectl.until_phase("template", "Succeeded")
    (pod,) = kubectl.pods("template").values()
    assert all(given.items() <= pod["metadata"][kind].items() for kind, given in metadata.items())
    assert toleration in pod["spec"]["tolerations"]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "500m"}


@pytest.mark.slow
def test_a_guaranteed_pod_stages_as_much_as_its_template_says(kubectl):
    container = {"resources": {"limits": {"cpu": 0.5, "memory": "256Mi", "ephemeral-storage": "10Mi"}}}
    # The kubelet measures a volume only every minute or two, so the roomy job waits for the other's end.
    script = "head -c 50M /dev/zero >$KEEPSTEP_CHECKPOINT_DIR/data; echo full; sleep 900"
    for name, size in {"roomy": "100Mi", "cramped": "20Mi"}.items():
        pod = {"volumes": [{"name": "keepstep-pod", "emptyDir": {"sizeLimit": size}}], **BRIEF_GRACE}
        kubectl.apply(shell_job(name, script, container, role=ONE, pod=pod, backoffLimit=0))
        kubectl.until_logged(f"{name}-worker-0-1", "full")
    assert causes(kubectl.until_phase("cramped", "Failed")) == ["EphemeralStorageExceeded"]
    (roomy,) = kubectl.pods("roomy").values()
    assert (roomy["status"]["phase"], roomy["status"]["qosClass"]) == ("Running", "Guaranteed")


@pytest.mark.slow
def test_an_ordinary_sidecar_does_not_hold_a_finished_job(kubectl):
    launchers = {"sidecar-auto": "Auto", "sidecar-none": "None"}
    for name, launcher in launchers.items():
        job = shell_job(name, "echo done", role={**ONE, "gpus": 1}, pod=BRIEF_GRACE, launcher=launcher)
        sidecar = {"name": "proxy", "image": "keepstep/operator:dev", "command": ["sleep", "900"]}
        job["spec"]["roles"]["worker"]["template"]["spec"]["containers"].append(sidecar)
        kubectl.apply(job)
    for name in launchers:
        assert causes(kubectl.until_phase(name, "Succeeded")) == [None]
        until_gpus_are_free(kubectl, name)
        assert kubectl("logs", f"{name}-worker-0-1") == "done\n"


@pytest.mark.slow
def test_workers_that_never_end_are_stopped_after_their_chief(kubectl):
    launchers = {"joined-auto": "Auto", "joined-none": "None"}
    script, gpu = (
        "echo up; [ $KEEPSTEP_ROLE = chief ] || sleep 900",
        {"resources": {"limits": {"nvidia.com/gpu": 1}}},
    )
    for name, launcher in launchers.items():
        kubectl.apply(with_chief(shell_job(name, script, gpu, pod=BRIEF_GRACE, launcher=launcher)))
    for name in launchers:
        status = kubectl.until_phase(name, "Succeeded")
        assert (causes(status), "were stopped" in condition(status, "Succeeded")["message"]) == ([None], True)
        until_gpus_are_free(kubectl, name)
        assert [kubectl("logs", pod) for pod in kubectl.pods(name)] == ["up\n"] * 2
