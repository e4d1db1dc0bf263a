"""What all jobs that the client writes have in common."""

import hashlib
import re
from collections.abc import Sequence

from keepstep.protocol import names
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json

# A job's name becomes part of host names, so it is more limited than most in Kubernetes.
LONGEST = 40


def training_job(metadata: Json, spec: Json) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "metadata": metadata, "spec": spec}


def framework_named(text: str) -> str:
    """As `spec.framework` spells it."""
    known = (names.TENSORFLOW, names.PYTORCH, names.JAX)
    return names.PYTORCH if text.lower() == "torch" else one_of("framework", text, known)


def one_of(what: str, text: str, known: Sequence[str]) -> str:
    """In whichever case it was typed."""
    spellings = {each.lower(): each for each in known}
    if text.lower() not in spellings:
        raise KeepstepError(f"{what} must be {', '.join(known[:-1])} or {known[-1]}, not {text!r}.")
    return spellings[text.lower()]


def restricted_pod() -> Json:
    """With `restricted_container`, what a restricted namespace asks of a security context, but for a user."""
    return {"seccompProfile": {"type": "RuntimeDefault"}}


def restricted_container() -> Json:
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def run_as(user: int | None) -> Json:
    return {} if user is None else {"runAsUser": user, "runAsNonRoot": user > 0}


def literal(text: str) -> str:
    """The kubelet would expand $(NAME), and turns $$ back into $."""
    return text.replace("$", "$$")


def eviction(pod: str) -> Json:
    return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}


def is_job_name(text: str) -> bool:
    return len(text) <= LONGEST and bool(re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", text))


def job_name_like(text: str, longest: int = LONGEST) -> str:
    """Two long texts that begin alike get different names."""
    name = re.sub("[^a-z0-9-]+", "-", text.lower()).strip("-")
    name = name if name[:1].isalpha() else f"job-{name}".rstrip("-")
    if len(name) <= longest:
        return name
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return f"{name[: longest - 7].rstrip('-')}-{digest}"
