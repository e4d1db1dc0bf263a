"""The same workers, as a TrainingJob and as an Indexed Job."""

from collections.abc import Callable
from datetime import UTC, datetime

from keepstep.protocol.names import API_VERSION, JOB_KIND
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.planner import plan
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.storage import Storage
from keepstep_operator.settings import Settings

# Takes the number of workers, and returns all of a manifest but its metadata.
Kind = Callable[[int], Json]

# Only named in pods, which nothing runs.
STORAGE = {"url": "s3://bucket/keepstep", "secretName": "s3"}

_TRAINER = {"name": "trainer", "image": "keepstep/worker:dev", "command": ["python", "train.py"]}
_POD: Json = {"restartPolicy": "Never", "containers": [_TRAINER]}


def manifests(kind: Kind, jobs: int, workers: int) -> list[Json]:
    job = kind(workers)
    return [{**job, "metadata": {"name": f"job-{number}"}} for number in range(jobs)]


def training_job(workers: int) -> Json:
    roles = {"worker": {"replicas": workers, "template": {"spec": _POD}}}
    return {"apiVersion": API_VERSION, "kind": JOB_KIND, "spec": {"roles": roles}}


def elastic_job(workers: int) -> Json:
    """It starts only with all of them."""
    job = training_job(workers)
    job["spec"]["roles"]["worker"]["minReplicas"] = workers
    return job


def indexed_job(workers: int, pod: Json = _POD) -> Json:
    size = {"completions": workers, "parallelism": workers}
    spec = {**size, "completionMode": "Indexed", "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}


def indexed_job_of_our_pods(workers: int) -> Json:
    """With the agent, the volumes and TF_CONFIG, which the API server takes longer over."""
    now = datetime.now(UTC)
    metadata = {"name": "job-0", "namespace": "bench", "uid": "0" * 36, "creationTimestamp": now}
    metadata |= {"generation": 1, "resourceVersion": "1"}
    job = TrainingJob.model_validate({**training_job(workers), "metadata": metadata})
    settings = Settings("keepstep/operator:0.1.0", Storage.model_validate(STORAGE))
    return indexed_job(workers, plan(Observed(job), settings, now).create[0]["spec"])
