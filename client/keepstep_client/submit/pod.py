"""The workers' pod template: what they run, what they are given, and where they may be placed."""

import re
import warnings
from collections.abc import Collection, Sequence

from keepstep.protocol import names
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.manifests import literal, restricted_container, restricted_pod, run_as
from keepstep_client.submit.submission import Submission

_OBJECT = "[a-z0-9](?:[-.a-z0-9]*[a-z0-9])?"
_PARAMETER = re.compile(rf"\$\$\({names.PARAMETER_PREFIX}(\w+)\)")
_SECRET = re.compile(rf"(?P<whole>{_OBJECT})|(?P<variable>[^=]+)=(?P<name>{_OBJECT})/(?P<key>[-.\w]+)")
_TOLERATION = re.compile(r"([-./\w]+)(?:=([-.\w]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?")
_VOLUME = re.compile(rf"(?:(pvc|secret|configmap)/)?({_OBJECT}):(/[^:]*)(:ro)?")


def pod_spec(submission: Submission, entry: Sequence[str], parameters: Collection[str]) -> Json:
    volumes, mounts = _volumes(submission)
    variables, whole_secrets = _secrets(submission.secrets)
    own = (submission.env or {}).items()
    trainer = {
        "name": "trainer",
        "image": submission.image,
        "command": ["python3", *(_text(str(each), parameters) for each in (*entry, *submission.arguments))],
        "env": [*({"name": name, "value": _text(value, parameters)} for name, value in own), *variables],
        "envFrom": whole_secrets,
        "resources": _resources(submission),
        "volumeMounts": mounts,
        "securityContext": restricted_container(),
    }
    pull_secrets = filter(None, map(str.strip, (submission.pull_secret or "").split(",")))
    return _without_empty(
        containers=[_without_empty(**trainer)],
        volumes=volumes,
        securityContext=restricted_pod() | run_as(submission.user),
        nodeSelector=submission.node_selector,
        tolerations=[_toleration(each) for each in dict.fromkeys(submission.tolerations)],
        priorityClassName=submission.priority_class,
        serviceAccountName=submission.service_account,
        imagePullSecrets=[{"name": each} for each in pull_secrets],
    )


def reference_to(parameter: str) -> str:
    return f"$({names.PARAMETER_PREFIX}{parameter.upper()})"


def _text(text: str, parameters: Collection[str]) -> str:
    """It stays as it is, but for references to the job's own parameters, which the kubelet fills in."""

    def unescaped(reference: re.Match[str]) -> str:
        if (name := reference[1].lower()) in parameters:
            return reference_to(name)
        warnings.warn(f"{text} stays as it is, since the job has no parameter {name}.", stacklevel=1)
        return reference[0]

    return _PARAMETER.sub(unescaped, literal(text))


def _resources(submission: Submission) -> Json:
    requests = _without_empty(cpu=submission.cpu, memory=submission.memory)
    return _without_empty(requests=requests, limits=_without_empty(memory=submission.memory))


def _secrets(secrets: Sequence[str]) -> tuple[list[Json], list[Json]]:
    """The container's env, and its envFrom."""
    single, whole = {}, []
    for text in dict.fromkeys(secrets):
        # Without the text, which may be the secret itself.
        if (found := _SECRET.fullmatch(text)) is None:
            raise KeepstepError("A secret must be a Secret's name, or VARIABLE=NAME/KEY for one of its keys.")
        if found["whole"]:
            whole.append({"secretRef": {"name": found["whole"]}})
        else:
            single[found["variable"]] = {"secretKeyRef": {"name": found["name"], "key": found["key"]}}
    return [{"name": name, "valueFrom": source} for name, source in single.items()], whole


def _toleration(text: str) -> Json:
    """From a taint, as kubectl writes that."""
    if (found := _TOLERATION.fullmatch(text)) is None:
        raise KeepstepError(
            f"The toleration {text!r} must be KEY[=VALUE][:EFFECT], with the effect NoSchedule, "
            "PreferNoSchedule or NoExecute."
        )
    key, value, effect = found.groups()
    return _without_empty(
        key=key, operator="Exists" if value is None else "Equal", value=value, effect=effect
    )


def _volumes(submission: Submission) -> tuple[list[Json], list[Json]]:
    """The pod's, and the container's mounts. Of two for one path, the later counts."""
    by_path = {}
    for text in submission.volumes:
        if (found := _VOLUME.fullmatch(text)) is None:
            raise KeepstepError(
                f"The volume {text!r} must be CLAIM:/path, secret/NAME:/path or configmap/NAME:/path, "
                "perhaps with :ro at its end."
            )
        by_path[found[3].rstrip("/")] = found.groups()
    # The kubelet cannot mount two volumes of one claim.
    numbers: dict[tuple[str, str], int] = {}
    mounts = []
    for kind, name, path, read_only in by_path.values():
        number = numbers.setdefault((kind or "pvc", name), len(numbers))
        mounts.append(_without_empty(name=f"volume-{number}", mountPath=path, readOnly=bool(read_only)))
    volumes = [{"name": f"volume-{number}", **_source(*each)} for each, number in numbers.items()]
    if submission.disk:
        volumes.append({"name": names.POD_VOLUME, "emptyDir": {"sizeLimit": submission.disk}})
    return volumes, mounts


def _source(kind: str, name: str) -> Json:
    if kind == "pvc":
        return {"persistentVolumeClaim": {"claimName": name}}
    return {"secret": {"secretName": name}} if kind == "secret" else {"configMap": {"name": name}}


def _without_empty(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
