"""A replica's pod template. It is carried whole, but for what Keepstep sets itself."""

import re
from typing import Any

from keepstep.protocol.names import GPU_RESOURCE, TENSORFLOW_PORT, TF_CONFIG, find_trainer
from keepstep_client.convert.findings import Field
from keepstep_client.convert.kinds import PYTORCHJOB
from keepstep_client.convert.pytorch import without_peers
from keepstep_client.kubectl import Json


def convert_template(given: Field, *, alone: bool) -> tuple[Json, int, str | None]:
    """Returns the template, the trainer's GPUs, and the restart policy that it had."""
    template = given.corrected("metadata", "spec")
    pod = template["spec"]
    if not (containers := pod["containers"].mappings()):
        raise pod["containers"].refusal("is missing")
    for kind in ("containers", "initContainers"):
        for container in pod[kind].mappings():
            _mend(container)
    trainer = _name_trainer(containers)
    if given.findings.kind is PYTORCHJOB:
        _set_unless_empty(trainer.value, "env", without_peers(trainer))
    elif not alone:
        _drop_tf_config(trainer)
    gpus = _convert_trainer(trainer)
    if policy := pod.value.pop("restartPolicy", None):
        pod["restartPolicy"].dropped("Keepstep restarts the pods itself")
    for name in (each for each in ("hostname", "subdomain") if pod.value.pop(each, None)):
        pod[name].dropped("Keepstep names the pods itself")
    if pod["hostNetwork"].value:
        pod["hostNetwork"].check(
            f"each pod gets two ports from 20000 to 29999. A declared port {TENSORFLOW_PORT} is kept, "
            "and allows one pod on a node"
        )
    metadata = _metadata(template["metadata"])
    return {**({"metadata": metadata} if metadata else {}), "spec": pod.value}, gpus, policy


def _name_trainer(containers: list[Field]) -> Field:
    """Returns the container that trained, under a name by which Keepstep finds it too."""
    name = containers[0].findings.kind.container
    trainer = next((each for each in containers if each.value["name"] == name), containers[0])
    for container in containers:
        if container is not trainer and container.value["name"] == "trainer":
            container.value["name"] = "trainer-sidecar"
            container["name"].changed("is trainer-sidecar, or it would be the trainer")
    if find_trainer([each.value for each in containers]) is not trainer.value:
        trainer.value["name"] = "trainer"
        trainer["name"].changed("is trainer, or another container would be")
    return trainer


def _metadata(given: Field) -> Json:
    metadata = {}
    for name in given.mapping():
        if name in ("labels", "annotations"):
            metadata[name] = given[name].texts()
        else:
            given[name].dropped("of a pod's metadata, only labels and annotations can be set")
    return metadata


def _mend(container: Field) -> None:
    """What the API server would refuse."""
    for key in ("image", "name"):
        if key not in container:
            raise container[key].refusal("is missing")
    container.value["name"] = container["name"].text()
    for key in (each for each in ("command", "args") if each in container):
        if not isinstance(container[key].value, list):
            raise container[key].refusal("must be a list of words")
        container.value[key] = [each.text() for each in container[key].elements()]
    for variable in container["env"].mappings():
        for part in (each for each in ("name", "value") if each in variable):
            variable.value[part] = variable[part].text()


def _drop_tf_config(trainer: Field) -> None:
    variables = trainer.value.get("env", [])
    if (others := [each for each in variables if each.get("name") != TF_CONFIG]) != variables:
        trainer["env"].dropped("TF_CONFIG is Keepstep's to set, with the addresses of each attempt")
        _set_unless_empty(trainer.value, "env", others)
    words = [*trainer.value.get("command", []), *trainer.value.get("args", [])]
    if re.search(r"\bTF_CONFIG=", " ".join(words)):
        trainer["command"].check("sets TF_CONFIG itself, and its host names will not exist: remove that")


def _convert_trainer(trainer: Field) -> int:
    """Returns its GPUs, which it then no longer asks for itself."""
    if not trainer["command"].value:
        trainer["command"].check("is absent, so the image's entrypoint runs; the launcher would need one")
    kind = trainer.findings.kind
    for port in (each.value for each in trainer["ports"].mappings()):
        if port.get("name") == kind.port and port.get("containerPort", TENSORFLOW_PORT) != TENSORFLOW_PORT:
            port |= {key: TENSORFLOW_PORT for key in ("containerPort", "hostPort") if key in port}
            variable = "MASTER_PORT" if kind is PYTORCHJOB else TF_CONFIG
            trainer["ports"].changed(f"{kind.port} is always {TENSORFLOW_PORT}, as {variable} says")
    resources, gpus = trainer["resources"], 0
    for bound in ("requests", "limits"):
        if GPU_RESOURCE in (amounts := resources[bound]):
            gpus = amounts[GPU_RESOURCE].whole(most=64)
            amounts[GPU_RESOURCE].changed("is the role's gpus")
            del amounts.value[GPU_RESOURCE]
            _set_unless_empty(resources.value, bound, amounts.value)
    _set_unless_empty(trainer.value, "resources", resources.value)
    return gpus


def _set_unless_empty(holder: Json, key: str, value: Any) -> None:
    holder[key] = value
    if not value:
        del holder[key]
