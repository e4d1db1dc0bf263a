"""One TFJob or PyTorchJob becomes one TrainingJob."""

import json
import re
from typing import Any

from keepstep.protocol.names import KUEUE_QUEUE_LABEL, PYTORCH
from keepstep_client.convert import policy
from keepstep_client.convert.findings import Field, Findings, without_nulls
from keepstep_client.convert.kinds import PYTORCHJOB, Kind
from keepstep_client.convert.pytorch import convert_torchrun
from keepstep_client.convert.reading import plain
from keepstep_client.convert.roles import convert_roles
from keepstep_client.kubectl import Json
from keepstep_client.manifests import LONGEST, is_job_name, job_name_like, training_job

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# The API server adds five characters to a generateName.
_GENERATED = 5
# JSON's escapes come first, so that the n of a line break does not begin the next word.
_WORD = re.compile(r"\\u....|\\.|(\w[-\w]*)")
_HOST = re.compile("(.+)-(chief|master|worker|ps|evaluator)-[0-9]+")
_LABEL = re.compile(
    r'training\.kubeflow\.org/[-a-z]+|(?<=["\'])((tf|pytorch)-job-name|(tf-|pytorch-)?replica-(type|index))\b'
)


def convert_job(document: Json, kind: Kind) -> tuple[Json, Findings]:
    job = without_nulls(document)
    given = job.get("metadata") if isinstance(job.get("metadata"), dict) else {}
    findings = Findings(kind, str(given.get("name") or given.get("generateName") or "without a name"), [])
    whole = Field(findings, "", job).corrected("apiVersion", "kind", "metadata", "spec", "status")
    metadata, old = _metadata(whole["metadata"]), whole["spec"]
    if whole["status"].value:
        whole["status"].dropped("the job starts anew")
    fields = _spec_fields(old)
    roles, restart_policies = convert_roles(fields[kind.replicas])
    queued = KUEUE_QUEUE_LABEL in metadata.get("labels", {})
    policies = policy.convert_policy(old, fields, roles, restart_policies, queued=queued)
    spec = {"launcher": "None", **policies, "roles": roles}
    if kind is PYTORCHJOB:
        spec = {"framework": PYTORCH, **spec}
        convert_torchrun(fields, roles)
    elif sum(each["replicas"] for each in roles.values()) == 1:
        spec = {"tfConfig": "None", **spec}
        old["tfConfig"].changed(
            "is None, since a TFJob of one pod sets no TF_CONFIG. Remove it with launcher"
        )
    old["launcher"].check("is None, which suits any image. Remove it if yours has Python 3.10 and a command")
    OldNames(roles).report(old["roles"])
    return training_job(metadata, spec), findings


def _spec_fields(spec: Field) -> dict[str, Field]:
    """By their proper names, with those of runPolicy among them."""
    kind = spec.findings.kind
    if "replicaSpecs" in spec:
        raise spec["replicaSpecs"].refusal(f"is of v1alpha1, which is not read: write it as {kind.replicas}")
    fields = dict(spec.fields((kind.replicas, "runPolicy", *kind.own_fields, *policy.FIELDS)))
    if kind.replicas not in fields:
        raise spec[kind.replicas].refusal("is missing")
    for name, field in fields.pop("runPolicy", spec["runPolicy"]).fields(policy.FIELDS):
        if name in fields:
            fields[name].dropped(f"{field.path} is set too")
        fields[name] = field
    return fields


def _metadata(old: Field) -> Json:
    given = old.mapping()
    metadata: Json = {}
    if "name" in given:
        name = str(given["name"])
        metadata["name"] = name if is_job_name(name) else job_name_like(name)
    elif "generateName" in given:
        metadata["generateName"] = f"{job_name_like(str(given['generateName']), LONGEST - _GENERATED - 1)}-"
    else:
        raise old["name"].refusal("is missing")
    for key, name in metadata.items():
        if name != given[key]:
            old[key].changed(f"is {name}: a job's name has up to {LONGEST} of a-z, 0-9 and -")
    if "namespace" in given:
        metadata["namespace"] = str(given["namespace"])
    for key in ("labels", "annotations"):
        if kept := {name: each for name, each in old[key].texts().items() if name != _LAST_APPLIED}:
            metadata[key] = kept
    others = [str(key) for key in given if key not in (*metadata, "labels", "annotations")]
    others += ["the last applied configuration"] * (_LAST_APPLIED in old["annotations"])
    if others:
        old.dropped(f"{', '.join(others)}: these were the old object's")
    return metadata


class OldNames:
    """The host names and labels in a value that only a Kubeflow job's pods have, read once for all jobs."""

    def __init__(self, value: Any) -> None:
        text = json.dumps(plain(value))
        self._label = _LABEL.search(text)
        # The first that is mentioned, by its job's name.
        self._hosts: dict[str, str] = {}
        for host in filter(None, map(_HOST.match, _WORD.findall(text))):
            self._hosts.setdefault(host[1], host[0])

    def report(self, where: Field) -> None:
        if host := self._hosts.get(where.findings.name):
            where.check(f"mention the host {host}, which will not exist: use KEEPSTEP_LEADER_ADDRESS")
        if label := self._label:
            where.check(f"mention the label {label[0]}; the pods have keepstep.dev/job, /role and /index")
