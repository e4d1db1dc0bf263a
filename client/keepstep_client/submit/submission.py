"""Turns a script into a ConfigMap and a TrainingJob, and creates the two together."""

import difflib
import hashlib
import json
import re
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.metric_names import doubt_about_goal
from keepstep.protocol.records import Goal
from keepstep_client.errors import ClusterError, KeepstepError
from keepstep_client.kubectl import JOBS, Json, Kubectl
from keepstep_client.manifests import (
    framework_named,
    is_job_name,
    job_name_like,
    literal,
    restricted_container,
    restricted_pod,
    run_as,
    training_job,
)
from keepstep_client.submit.code import Code, collect

WORKSPACE = "/workspace"

# To Kubernetes, a memory of 16 is so many bytes, and 512m half a byte.
_AMOUNTS = {"cpu": ("m?", "2 or 500m"), "memory": ("[MGT]i?", "512Mi or 16Gi")}
# Also the parts of a name such as BinaryAccuracy, which Keras logs as binary_accuracy.
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FROM_KERAS = {"val", "loss", "learning", "rate"}


@dataclass(frozen=True)
class Submission:
    code: Path
    image: str
    arguments: Sequence[str] = ()
    name: str | None = None
    script: str | None = None
    workers: int = 1
    min_workers: int | None = None
    gpus: int = 0
    cpu: str | None = None
    memory: str | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    objective: str | None = None
    maximize: bool = False
    run: str | None = None
    pull_secret: str | None = None
    user: int | None = None
    service_account: str | None = None
    backoff_limit: int | None = None
    framework: str | None = None


def manifests(submission: Submission, namespace: str | None, mark: str = "") -> tuple[Json, Json]:
    """The ConfigMap and the job. Without a `mark`, the former is named by its content."""
    _check(submission)
    code = collect(submission.code, submission.script)
    whole = submission.code.resolve()
    name = submission.name or job_name_like(whole.name if whole.is_dir() else submission.code.stem)
    content = code.as_config_map()
    mark = mark or hashlib.sha256(json.dumps(content).encode()).hexdigest()[:8]
    where = {"namespace": namespace} if namespace else {}
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"{name}-code-{mark}", **where},
    }
    pod = _pod(submission, code, f"{name}-code-{mark}")
    least = {} if submission.min_workers is None else {"minReplicas": submission.min_workers}
    worker = {"replicas": submission.workers, **least, "gpus": submission.gpus, "template": {"spec": pod}}
    spec: Json = {"roles": {"worker": worker}}
    if submission.framework:
        spec["framework"] = framework_named(submission.framework)
    if submission.parameters:
        spec["parameters"] = dict(submission.parameters)
    if submission.objective:
        goal = Goal.MAXIMIZE if submission.maximize else Goal.MINIMIZE
        spec["objective"] = {"metric": submission.objective, "goal": goal}
        for doubt in _doubts_about(submission.objective, goal, code):
            warnings.warn(doubt, stacklevel=1)
    if submission.backoff_limit is not None:
        spec["backoffLimit"] = submission.backoff_limit
    if submission.run:
        spec["checkpoints"] = {"run": submission.run}
    return config_map | content, training_job({"name": name, **where}, spec)


def send(submission: Submission, kubectl: Kubectl) -> Json:
    """Returns the job. The code is there before it, and goes with it."""
    # A namesake's ConfigMap may be on its way out.
    config_map, job = manifests(submission, None, secrets.token_hex(4))
    name, code = job["metadata"]["name"], config_map["metadata"]["name"]
    if kubectl.find(JOBS, name):
        raise KeepstepError(
            f"There is a TrainingJob {name} already: choose another name, or delete that one."
        )
    kubectl.create(job, "--dry-run=server")
    kubectl.create(config_map)
    try:
        created = kubectl.create(job)
    except ClusterError as error:
        if error.reason:  # without an answer, the job may exist all the same
            with suppress(ClusterError):
                kubectl.run("delete", "configmap", code)
        raise
    uid = created["metadata"]["uid"]
    owner = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "name": name, "uid": uid}
    try:
        kubectl.patch("configmap", code, {"metadata": {"ownerReferences": [owner]}})
    except ClusterError as error:
        raise KeepstepError(
            f"{name} was created, but its ConfigMap {code} will outlive it: {error}"
        ) from None
    return created


def _check(submission: Submission) -> None:
    if submission.name is not None and not is_job_name(submission.name):
        raise KeepstepError(
            f"{submission.name!r} cannot be a job's name; {job_name_like(submission.name)} can."
        )
    if not submission.image or re.search(r"\s", submission.image):
        raise KeepstepError(f"{submission.image!r} is not an image's name.")
    if submission.min_workers is not None and not 1 <= submission.min_workers <= submission.workers:
        raise KeepstepError(
            f"min-workers must be from 1 to workers, which is {submission.workers}, "
            f"not {submission.min_workers}."
        )
    if submission.maximize and not submission.objective:
        raise KeepstepError("maximize needs an objective.")
    for name, (unit, examples) in _AMOUNTS.items():
        amount = getattr(submission, name)
        if amount is not None and not re.fullmatch(rf"[0-9]*\.?[0-9]+{unit}", str(amount)):
            raise KeepstepError(f"{name} must be a quantity such as {examples}, not {amount!r}.")
    for name in submission.parameters:
        if not re.fullmatch("[a-z][a-z0-9_]{0,62}", name):
            raise KeepstepError(f"A parameter's name must be lower-case letters, digits and _, not {name!r}.")


def _pod(submission: Submission, code: Code, config_map: str) -> Json:
    # Entry by entry into an empty volume, so that the script can write beside itself.
    entries = sorted({path.partition("/")[0] for path in code.files})
    mounts = [{"name": "code", "mountPath": f"{WORKSPACE}/{each}", "subPath": each} for each in entries]
    script = f"./{code.script}" if code.script.startswith("-") else code.script
    trainer: Json = {
        "name": "trainer",
        "image": submission.image,
        "command": ["python3", *map(literal, (script, *submission.arguments))],
        "workingDir": WORKSPACE,
        "volumeMounts": [{"name": "workspace", "mountPath": WORKSPACE}, *mounts],
        "securityContext": restricted_container(),
    }
    if submission.env:
        trainer["env"] = [{"name": name, "value": literal(value)} for name, value in submission.env.items()]
    amounts = {
        name: str(each) for name, each in (("cpu", submission.cpu), ("memory", submission.memory)) if each
    }
    if amounts:
        limits = {"limits": {"memory": amounts["memory"]}} if "memory" in amounts else {}
        trainer["resources"] = {"requests": amounts, **limits}
    return {
        "containers": [trainer],
        "volumes": [
            {"name": "workspace", "emptyDir": {}},
            {"name": "code", "configMap": {"name": config_map, "items": code.as_items()}},
        ],
        "securityContext": restricted_pod() | run_as(submission.user),
        **({"serviceAccountName": submission.service_account} if submission.service_account else {}),
        **({"imagePullSecrets": [{"name": submission.pull_secret}]} if submission.pull_secret else {}),
    }


def _doubts_about(metric: str, goal: str, code: Code) -> Iterator[str]:
    """What can be said against an objective before its job has started."""
    if doubt := doubt_about_goal(metric, goal):
        yield doubt
    if meant := _respelt(metric, code):
        yield f"The script seems not to log {metric}, so no checkpoint would be the best. Was {meant} meant?"


def _respelt(metric: str, code: Code) -> str | None:
    """A word that the code lacks may come from the image, so only one with a near twin counts."""
    scripts = (each.decode(errors="replace") for path, each in code.files.items() if path.endswith(".py"))
    known = sorted(_FROM_KERAS | {word.lower() for script in scripts for word in _WORD.findall(script)})

    def nearest(word: re.Match[str]) -> str:
        if word[0] in known or len(word[0]) < 3:
            return word[0]
        longer = [each for each in known if each.startswith(word[0]) and each in ("accuracy", "precision")]
        return next(iter(longer or difflib.get_close_matches(word[0], known, 1, 0.8)), word[0])

    meant = re.sub("[a-z]+", nearest, metric)
    return None if meant == metric else meant
