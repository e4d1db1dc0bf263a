"""Writes to one pod. None of them reaches a namesake, and a pod that is gone is no error."""

from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.resource.base import Json
from keepstep_operator.runtime.kube.api import Api


async def patch_pod(api: Api, pod: Pod, annotations: Json, **rest: Json) -> None:
    metadata = {"uid": pod.uid, "annotations": annotations}
    await api.unless_missing("PATCH", _path(pod), {"metadata": metadata, **rest})


async def patch_pod_status(api: Api, pod: Pod, status: Json) -> None:
    await api.unless_missing(
        "PATCH", f"{_path(pod)}/status", {"metadata": {"uid": pod.uid}, "status": status}
    )


async def delete_pod(api: Api, pod: Pod) -> None:
    await api.unless_missing("DELETE", _path(pod), {"preconditions": {"uid": pod.uid}})


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
