"""The way to the cluster. Through kubectl, every login plugin, proxy and context works as it does there."""

import json
import re
import subprocess
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from keepstep.protocol.names import GROUP, JOB_PLURAL, SWEEP_PLURAL
from keepstep_client.errors import ClusterError, MissingPrerequisiteError, NotFoundError

Json = dict[str, Any]

JOBS, SWEEPS = f"{JOB_PLURAL}.{GROUP}", f"{SWEEP_PLURAL}.{GROUP}"
# Not by --request-timeout, with which kubectl no longer finds a pod's service account.
REQUEST_SECONDS = 60

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REFUSAL = re.compile(r"^Error from server(?: \((\w+)\))?: (?:error when creating \S+ )?(.*)", re.S | re.M)
_NO_KIND = re.compile(r"doesn't have a resource type \"training|no matches for kind \"Training")
# Where kubectl gives a refusal in its own words.
_REASONS = {" is invalid: ": "Invalid", "You must be logged in to the server": "Unauthorized"}
_LOG_LINE = re.compile(r"^[EIW][0-9]{4} .*\n", re.M)


@dataclass(frozen=True)
class Kubectl:
    chosen_namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    @cached_property
    def namespace(self) -> str:
        if self.chosen_namespace:
            return self.chosen_namespace
        if _POD_NAMESPACE.exists() and not self.run("config", "get-contexts", "--output=name"):
            return _POD_NAMESPACE.read_text().strip()
        return self.run("config", "view", "--minify", "--output=jsonpath={..namespace}") or "default"

    def within(self, namespace: str) -> "Kubectl":
        return replace(self, chosen_namespace=namespace)

    @property
    def flags(self) -> list[str]:
        flags = {"namespace": self.chosen_namespace, "context": self.context, "kubeconfig": self.kubeconfig}
        return [f"--{name}={value}" for name, value in flags.items() if value]

    def command(self, *arguments: str) -> list[str]:
        return ["kubectl", *self.flags, *arguments]

    def run(self, *arguments: str, stdin: Json | None = None, seconds: float | None = REQUEST_SECONDS) -> str:
        text = json.dumps(stdin).encode() if stdin else b""
        try:
            result = subprocess.run(
                self.command(*arguments), input=text, capture_output=True, timeout=seconds
            )
        except FileNotFoundError:
            raise MissingPrerequisiteError(
                "Keepstep reaches the cluster through kubectl: install it."
            ) from None
        except subprocess.TimeoutExpired:
            raise ClusterError(f"The cluster did not answer in {seconds:g} s.") from None
        if result.returncode:
            raise failure(result.stderr.decode(errors="replace"))
        return result.stdout.decode(errors="replace")

    def get(self, kind: str, name: str) -> Json:
        return dict(json.loads(self.run("get", kind, "--output=json", "--", name)))

    def find(self, kind: str, name: str) -> Json | None:
        try:
            return self.get(kind, name)
        except NotFoundError:
            return None

    def items(self, kind: str, *options: str) -> list[Json]:
        return list(json.loads(self.run("get", kind, *options, "--output=json"))["items"])

    def events_of(self, resource: Json) -> list[Json]:
        return self.items("events", f"--field-selector=involvedObject.uid={resource['metadata']['uid']}")

    def create(self, manifest: Json, *options: str) -> Json:
        return dict(json.loads(self.run("create", "--filename=-", "--output=json", *options, stdin=manifest)))

    def patch(self, kind: str, name: str, patch: Json) -> None:
        self.run("patch", kind, "--type=merge", f"--patch={json.dumps(patch)}", "--", name)


def no_crds() -> ClusterError:
    return ClusterError("The cluster lacks Keepstep's CRDs: install or upgrade the chart.", "NoCRD")


def failure(said: str) -> ClusterError:
    """What kubectl's error output means."""
    said = _LOG_LINE.sub("", said).strip()
    if _NO_KIND.search(said):
        return no_crds()
    if refusal := _REFUSAL.search(said):
        reason = refusal[1] or "InternalError"
        return (NotFoundError if reason == "NotFound" else ClusterError)(refusal[2], reason)
    reason = next((reason for words, reason in _REASONS.items() if words in said), "")
    return ClusterError(said.removeprefix("error: "), reason)
