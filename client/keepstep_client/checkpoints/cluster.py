"""Asks the cluster, through kubectl, where a job's run is and how to get in."""

import base64
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepstep.protocol import names
from keepstep_agent.storage.location import Location
from keepstep_client.errors import KeepstepError
from keepstep_client.local.commands import run, tail, wait_until

Json = dict[str, Any]

_OPERATOR = "app.kubernetes.io/name=keepstep,app.kubernetes.io/component=operator"
_IN_CLUSTER = re.compile(r"http://([-a-z0-9]+)\.([-a-z0-9]+)\.svc(?:\.[-a-z0-9.]+)?(?::([0-9]+))?/?")


def current_namespace() -> str:
    return run("kubectl", "config", "view", "--minify", "--output=jsonpath={..namespace}") or "default"


def find_job(name: str, namespace: str) -> Json | None:
    text = run("kubectl", "get", "trainingjob", name, "-n", namespace, "--ignore-not-found", "-o", "json")
    return json.loads(text) if text else None


def default_storage() -> Json | None:
    """That of the installed chart."""
    for deployment in _get("deployments", "--all-namespaces", "--selector", _OPERATOR)["items"]:
        for variable in deployment["spec"]["template"]["spec"]["containers"][0]["env"]:
            if variable["name"] == names.DEFAULT_STORAGE:
                return dict(json.loads(variable["value"]))
    return None


@contextmanager
def reach(storage: Json, namespace: str, own: Location) -> Iterator[Location]:
    """`own` has the URL, and what the user has set: an endpoint, and the keys for a storage without any."""
    location = replace(own, region=storage.get("region"), addressing=storage.get("addressing"))
    if "secretName" in storage:
        data = _get("secret", storage["secretName"], "-n", namespace).get("data", {})
        access, secret, token = (
            base64.b64decode(data.get(key, "")).decode().strip() or None
            for key in (names.ACCESS_KEY, names.SECRET_KEY, names.SESSION_TOKEN)
        )
        location = replace(location, access_key=access, secret_key=secret, session_token=token)
    with ExitStack() as stack:
        if "caConfigMapName" in storage:
            ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ca.crt")
            data = _get("configmap", storage["caConfigMapName"], "-n", namespace).get("data", {})
            ca_file.write_text(data.get("ca.crt", ""))
            location = replace(location, ca_file=str(ca_file))
        endpoint = own.endpoint or storage.get("endpoint")
        if service := _IN_CLUSTER.fullmatch(endpoint or ""):
            endpoint = stack.enter_context(_forwarded(service[1], service[2], service[3] or "80"))
            location = replace(location, addressing="Path")
        yield replace(location, endpoint=endpoint)


def _get(*arguments: str) -> Json:
    return dict(json.loads(run("kubectl", "get", *arguments, "-o", "json")))


@contextmanager
def _forwarded(service: str, namespace: str, port: str) -> Iterator[str]:
    command = ["kubectl", "port-forward", "-n", namespace, f"service/{service}", f":{port}"]
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([*command, "--address=127.0.0.1"], stdout=log, stderr=log)

        def address() -> str:
            said = Path(log.name).read_text()
            if process.poll() is not None:
                raise KeepstepError(f"Cannot reach {service} in {namespace}; try --endpoint.\n{tail(said)}")
            return next(iter(re.findall(r"Forwarding from (127\.0\.0\.1:[0-9]+)", said)), "")

        try:
            wait_until(
                lambda: bool(address()), seconds=30, otherwise=f"Cannot reach {service} in {namespace}."
            )
            yield f"http://{address()}"
        finally:
            process.terminate()
            process.wait()
