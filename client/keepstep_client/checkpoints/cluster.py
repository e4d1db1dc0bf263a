"""Asks the cluster, through kubectl, where a job's run is and how to get in."""

import base64
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from keepstep.protocol import names
from keepstep_agent.storage.location import Location
from keepstep_client.errors import ClusterError, KeepstepError, NotFoundError
from keepstep_client.kubectl import JOBS, Json, Kubectl

FORWARDING_SECONDS = 30

_FORWARDING = re.compile(r"Forwarding from (127\.0\.0\.1:[0-9]+)")
_OPERATOR = "app.kubernetes.io/name=keepstep,app.kubernetes.io/component=operator"
_IN_CLUSTER = re.compile(r"http://([-a-z0-9]+)\.([-a-z0-9]+)\.svc(?:\.[-a-z0-9.]+)?(?::([0-9]+))?/?")


def operators(kubectl: Kubectl) -> list[Json]:
    """The Deployments of the releases that run the namespace's jobs."""
    found = kubectl.items("deployments", "--all-namespaces", f"--selector={_OPERATOR}")
    served = ((each, _settings(each).get(names.NAMESPACES)) for each in found)
    return [
        each for each, namespaces in served if not namespaces or kubectl.namespace in namespaces.split(",")
    ]


def default_storage(kubectl: Kubectl) -> Json | None:
    """That of the installed chart."""
    texts = (_settings(each).get(names.DEFAULT_STORAGE) for each in operators(kubectl))
    return next((dict(json.loads(text)) for text in texts if text), None)


def usual_storage(kubectl: Kubectl) -> Json | None:
    """Likewise. For a user who may not ask the chart, that of the newest job which names none."""
    try:
        return default_storage(kubectl)
    except ClusterError as error:
        jobs = (
            kubectl.items(JOBS, "--sort-by=.metadata.creationTimestamp")
            if error.reason == "Forbidden"
            else []
        )
        for job in reversed(jobs):
            if "storage" in job.get("status", {}) and "storage" not in job["spec"].get("checkpoints", {}):
                return dict(job["status"]["storage"])
        raise


def _settings(deployment: Json) -> dict[str, str]:
    variables = deployment["spec"]["template"]["spec"]["containers"][0].get("env", [])
    return {each["name"]: each.get("value", "") for each in variables}


@contextmanager
def reach(storage: Json, kubectl: Kubectl, own: Location) -> Iterator[Location]:
    """`own` has the URL, and what the user has set: an endpoint, and the login for a storage without keys."""
    location = replace(own, region=storage.get("region"), addressing=storage.get("addressing"))
    if "secretName" in storage:
        data = kubectl.get("secret", storage["secretName"]).get("data", {})
        access, secret, token = (
            base64.b64decode(data.get(key, "")).decode().strip() or None
            for key in (names.ACCESS_KEY, own.secret_key_name, names.SESSION_TOKEN)
        )
        if not secret or (own.scheme == "s3" and not access):
            needed = " and ".join(names.SECRET_KEYS[own.scheme])
            raise NotFoundError(
                f"Secret {storage['secretName']} in {kubectl.namespace} needs {needed}", "NotFound"
            )
        location = replace(location, access_key=access, secret_key=secret, session_token=token)
    with ExitStack() as stack:
        if "caConfigMapName" in storage:
            ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ca.crt")
            data = kubectl.get("configmap", storage["caConfigMapName"]).get("data", {})
            ca_file.write_text(data.get("ca.crt", ""))
            location = replace(location, ca_file=str(ca_file))
        endpoint = own.endpoint or storage.get("endpoint")
        if service := _IN_CLUSTER.fullmatch(endpoint or ""):
            endpoint = stack.enter_context(
                _forwarded(kubectl.within(service[2]), service[1], service[3] or "80")
            )
            location = replace(location, addressing="Path")
        yield replace(location, endpoint=endpoint)


@contextmanager
def _forwarded(kubectl: Kubectl, service: str, port: str) -> Iterator[str]:
    command, namespace = kubectl.command("port-forward", f"service/{service}", f":{port}"), kubectl.namespace
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([*command, "--address=127.0.0.1"], stdout=log, stderr=log)
        give_up_at = time.monotonic() + FORWARDING_SECONDS
        try:
            while not (address := _FORWARDING.search(Path(log.name).read_text())):
                if process.poll() is not None:
                    said = Path(log.name).read_text().strip()
                    raise KeepstepError(f"Cannot reach {service} in {namespace}; try --endpoint.\n{said}")
                if time.monotonic() > give_up_at:
                    raise KeepstepError(f"Cannot reach {service} in {namespace}.")
                time.sleep(0.05)
            yield f"http://{address[1]}"
        finally:
            process.terminate()
            process.wait()
