"""The replica specs become roles."""

from dataclasses import replace

from keepstep.protocol.names import CHIEF, EVALUATOR, MAX_REPLICAS, PS, WORKER
from keepstep_client.convert.findings import Field
from keepstep_client.convert.kinds import TFJOB
from keepstep_client.convert.template import convert_template
from keepstep_client.kubectl import Json


def convert_roles(replicas: Field) -> tuple[Json, list[Field]]:
    """Returns the roles, and the restart policy that each had."""
    given = _read(replicas)
    alone = sum(count for _, count in given.values()) == 1
    if alone and CHIEF in given:
        given = {WORKER: given[CHIEF]}
    roles: Json = {}
    policies = []
    for name, (replica, count) in given.items():
        template, gpus, own = convert_template(replica["template"], alone=alone)
        roles[name] = {"replicas": count, **({"gpus": gpus} if gpus else {}), "template": template}
        policy = replica["restartPolicy"]
        policies.append(replace(policy, value=str(policy.value or own or "Never")))
        replica.changed(f"is spec.roles.{name}{_remark(name, replica)}")
    if WORKER not in roles and CHIEF in roles:
        roles[WORKER] = {**roles[CHIEF], "replicas": 0}
        worker = Field(replicas.findings, "spec.roles.worker")
        worker.changed("is there with no replicas, since every job has that role")
    if WORKER not in roles:
        raise replicas.refusal("needs a Worker, a Chief or a Master with at least one replica")
    if sum(roles[each]["replicas"] for each in (WORKER, PS) if each in roles) > MAX_REPLICAS:
        raise replicas.refusal(f"may have {MAX_REPLICAS} workers and parameter servers together")
    return roles, policies


def _read(replicas: Field) -> dict[str, tuple[Field, int]]:
    """By role, what was written and how many it gets."""
    given: dict[str, tuple[Field, int]] = {}
    kind = replicas.findings.kind
    for key in replicas.mapping():
        if (name := kind.roles.get(str(key).lower())) is None:
            raise replicas[key].refusal(f"is none of {kind.role_names}")
        replica = replicas[key].corrected("replicas", "template", "restartPolicy")
        count = replica["replicas"].whole(most=MAX_REPLICAS) if "replicas" in replica else 1
        if count == 0:
            replica.dropped("has no replicas")
        elif name in given:
            raise replica.refusal(f"and {given[name][0].path} would both be the {name}")
        elif count > 1 and name == CHIEF:
            raise replica["replicas"].refusal("must be 1, since there can be only one chief")
        elif count > 1 and name == EVALUATOR:
            replica["replicas"].changed("is 1, since there can be only one evaluator")
            given[name] = replica, 1
        else:
            given[name] = replica, count
    return given


def _remark(name: str, replica: Field) -> str:
    was = replica.path.rpartition(".")[2].lower()
    if name == WORKER != was:
        return ", which every job has"
    if was == "master" and replica.findings.kind is TFJOB:
        return "; TF_CONFIG says chief where it said master"
    return "; TF_CONFIG's cluster does not list it" if name == EVALUATOR else ""
