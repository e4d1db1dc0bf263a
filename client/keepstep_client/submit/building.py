"""Turns a submission into a TrainingJob or a TrainingSweep, and a snapshot of its code."""

import base64
import json
import re
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.project import ARCHIVE
from keepstep.protocol.records import Goal
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.manifests import framework_named, job_name_like, one_of, training_job
from keepstep_client.submit.code import Code, collect
from keepstep_client.submit.doubts import doubts_about
from keepstep_client.submit.git import origin_of
from keepstep_client.submit.options import Options, combine, with_defaults
from keepstep_client.submit.pod import pod_spec
from keepstep_client.submit.requirements import REQUIREMENTS, requirement_files
from keepstep_client.submit.search import parameter_for, search_of, swept_flags
from keepstep_client.submit.snapshot import Snapshot, pack
from keepstep_client.submit.submission import Submission, SweepSubmission

# A snapshot of this size goes in a ConfigMap, which holds 1 MiB and takes no access to the store.
SMALL_BYTES = 1_000_000
LONGEST_SWEEP_NAME = 36
# In `spec.code.submission`: the parameters whose values a sweep has given the job.
SWEPT = "swept"

_REMEMBERED = {each.name for each in fields(Submission)} - {"name", "run", "replace"}


@dataclass(frozen=True)
class Bundle:
    # The job or the sweep.
    manifest: Json
    snapshot: Snapshot
    # None if the snapshot must go through the store.
    config_map: Json | None
    replaces: bool

    @property
    def job_spec(self) -> Json:
        spec: Json = self.manifest["spec"]
        return spec["template"]["spec"] if "template" in spec else spec


@contextmanager
def built(given: Options, kind: type[Submission], namespace: str | None, mark: str = "") -> Iterator[Bundle]:
    """It asks no cluster. Without a `mark`, the ConfigMap is named by its content."""
    options = with_defaults(given, kind)
    over = options.get("over", {})
    flags, swept = {"arguments": swept_flags(over)}, list(map(parameter_for, over))
    submission = kind(**combine(options, flags))
    submission.check()
    search = search_of(submission) if isinstance(submission, SweepSubmission) else None
    code = collect(submission)
    requirements = requirement_files(submission, code)
    spec, metadata = _job_spec(submission, code, swept), {"name": submission.name or _name(submission, code)}
    where = {"namespace": namespace} if namespace else {}
    remembered = {name: value for name, value in combine(given, flags).items() if name in _REMEMBERED}
    with tempfile.TemporaryDirectory(prefix="keepstep-") as scratch:
        snapshot, config_map = pack(code, requirements, Path(scratch, ARCHIVE)), None
        spec["code"] = {"sha256": snapshot.sha256, **origin_of(code.root, code.files)}
        spec["code"] |= {"requirements": REQUIREMENTS} if requirements else {}
        spec["code"]["submission"] = json.dumps({**remembered, **({SWEPT: swept} if swept else {})})
        if snapshot.archive.stat().st_size <= SMALL_BYTES:
            name = spec["code"]["configMapName"] = f"{metadata['name']}-code-{mark or snapshot.sha256[:8]}"
            config_map = _config_map({"name": name, **where}, snapshot)
        manifest = training_job(metadata | where, spec)
        if search:
            sweep = {**search, "objective": spec.pop("objective"), "template": {"spec": spec}}
            manifest |= {"kind": names.SWEEP_KIND, "spec": sweep}
        yield Bundle(manifest, snapshot, config_map, submission.replace)


def _name(submission: Submission, code: Code) -> str:
    source = Path(submission.code)
    text = code.root.name if source.is_dir() else source.stem
    return (
        job_name_like(text, LONGEST_SWEEP_NAME)
        if isinstance(submission, SweepSubmission)
        else job_name_like(text)
    )


def _job_spec(submission: Submission, code: Code, swept: Collection[str]) -> Json:
    parameters = {name: each for name, each in (submission.parameters or {}).items() if name not in swept}
    pod = pod_spec(submission, code.entry, {*parameters, *swept})
    least = {} if submission.min_workers is None else {"minReplicas": submission.min_workers}
    worker = {"replicas": submission.workers, **least, "gpus": submission.gpus, "template": {"spec": pod}}
    spec = {
        "roles": {"worker": worker},
        "framework": submission.framework and framework_named(submission.framework),
        "parameters": parameters or None,
        "inputs": [_input(submission, *each) for each in (submission.inputs or {}).items()] or None,
        "objective": _objective(submission, code),
        "warmStart": _warm_start(submission),
        "backoffLimit": submission.backoff_limit,
        "checkpoints": {"run": submission.run} if submission.run else None,
    }
    return {name: value for name, value in spec.items() if value not in (None, "")}


def _objective(submission: Submission, code: Code) -> Json | None:
    if not submission.objective:
        return None
    goal = Goal.MAXIMIZE if submission.maximize else Goal.MINIMIZE
    for doubt in doubts_about(submission.objective, goal, code):
        warnings.warn(doubt, stacklevel=1)
    return {"metric": submission.objective, "goal": goal}


def _input(submission: Submission, name: str, url: str) -> Json:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise KeepstepError(f"An input's name must be letters, digits and _.-, not {name!r}.")
    if (bucket := re.match(f"({'|'.join(names.BUCKET_URLS)})(?=/|$)", url)) is None:
        raise KeepstepError(
            f"The input {name} must be at s3://bucket/..., gs://bucket/... or az://account/container/..., "
            f"not at {url}. Copy it into a bucket first."
        )
    if not submission.input_secret:
        return {"name": name, "url": url}
    endpoint = {"endpoint": submission.input_endpoint} if submission.input_endpoint else {}
    return {
        "name": name,
        "url": url,
        "storage": {"url": bucket[0], "secretName": submission.input_secret, **endpoint},
    }


def _warm_start(submission: Submission) -> Json | None:
    if not (source := submission.warm_start):
        return None
    kind, _, name = ("url", "", source) if "://" in source else source.rpartition("/")
    if kind not in ("", "url", "job", "sweep", "run"):
        raise KeepstepError(f"warm-start must be a job, sweep/NAME, run/NAME or a URL, not {source!r}.")
    warm_start = {kind or "job": name}
    if (wanted := submission.warm_start_checkpoint) and not CheckpointId.parse(wanted):
        wanted = one_of("A checkpoint that is no id", wanted, (names.LATEST, names.BEST))
    if state := submission.warm_start_state:
        warm_start["state"] = one_of("warm-start-state", state, ("Weights", "Matching", "All"))
    return warm_start | ({"checkpoint": wanted} if wanted else {})


def _config_map(metadata: Json, snapshot: Snapshot) -> Json:
    content = {ARCHIVE: base64.b64encode(snapshot.archive.read_bytes()).decode()}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "immutable": True,
        "binaryData": content,
    }
