"""Generates the CustomResourceDefinitions: `python -m keepstep_operator.resource.crd FOLDER...`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from keepstep.protocol.names import GROUP, JOB_KIND, JOB_PLURAL, SWEEP_KIND, SWEEP_PLURAL, VERSION
from keepstep_operator.resource.base import Json, Model, rule, rules
from keepstep_operator.resource.space import MAX_TRIALS
from keepstep_operator.resource.spec import Spec, equal_gpus_at_creation
from keepstep_operator.resource.status import Status
from keepstep_operator.resource.sweep import SweepSpec, SweepStatus

# A pod's host name is <job>-<role>-<index>-<attempt> and may have 63 characters.
MAX_NAME = 40
MAX_SWEEP_NAME = MAX_NAME - len(f"-{MAX_TRIALS}")


@dataclass(frozen=True)
class Resource:
    kind: str
    plural: str
    short_name: str
    description: str
    spec: type[Model]
    status: type[Model]
    rules: list[Json]
    subresources: Json
    # Each with its name, its type and its path.
    columns: list[tuple[str, str, str]]


def _name_rule(longest: int) -> Json:
    return rule(
        f"size(self.metadata.name) <= {longest} && self.metadata.name.matches('^[a-z][-a-z0-9]*$')",
        f"metadata.name becomes part of host names: use at most {longest} lower-case letters, digits "
        "and -, starting with a letter",
    )


_SCALE = {"specReplicasPath": ".spec.roles.worker.replicas", "statusReplicasPath": ".status.workers"}
_SOURCE = "self.spec.template.spec.warmStart"
JOB = Resource(
    JOB_KIND,
    JOB_PLURAL,
    "tj",
    "A distributed training run that resumes after it loses a pod.",
    Spec,
    Status,
    [_name_rule(MAX_NAME), equal_gpus_at_creation(".spec")],
    {"status": {}, "scale": _SCALE},
    [
        ("Phase", "string", ".status.phase"),
        ("Workers", "integer", ".spec.roles.worker.replicas"),
        ("Step", "integer", ".status.progress.step"),
        ("Loss", "string", ".status.progress.metrics.loss"),
        ("Checkpoint", "integer", ".status.checkpoint.step"),
        ("Restarts", "integer", ".status.restarts"),
    ],
)
SWEEP = Resource(
    SWEEP_KIND,
    SWEEP_PLURAL,
    "tsw",
    "A search over a TrainingJob's parameters, with a job for each trial.",
    SweepSpec,
    SweepStatus,
    [
        _name_rule(MAX_SWEEP_NAME),
        equal_gpus_at_creation(".spec.template.spec"),
        rule(
            f"!has({_SOURCE}) || !has({_SOURCE}.sweep) || {_SOURCE}.sweep != self.metadata.name",
            "the trials cannot warm start from their own sweep",
        ),
    ],
    {"status": {}},
    [
        ("Phase", "string", ".status.phase"),
        ("Active", "integer", ".status.active"),
        ("Ended", "integer", ".status.ended"),
        ("Total", "integer", ".status.total"),
        ("Best", "string", ".status.best.job"),
        ("Value", "string", ".status.best.value"),
        ("Parameters", "string", ".status.best.parameters"),
        ("Checkpoint", "string", ".status.best.checkpoint.url"),
    ],
)
RESOURCES = (JOB, SWEEP)


def render(resource: Resource) -> str:
    unshared = json.loads(json.dumps(_definition(resource)))  # shared objects would become YAML anchors
    header = "# Generated from keepstep_operator.resource by `make crds`. Do not edit.\n"
    return header + yaml.safe_dump(unshared, sort_keys=False, width=110)


def schema_of(resource: Resource) -> Json:
    return {
        "description": resource.description,
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": {"description": "What to run.", **_schema(resource.spec, defaults=True)},
            "status": {"description": "How it is going.", **_schema(resource.status, defaults=False)},
        },
        **rules(*resource.rules),
    }


def _definition(resource: Resource) -> Json:
    columns = [*resource.columns, ("Age", "date", ".metadata.creationTimestamp")]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "shortNames": [resource.short_name],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": resource.subresources,
                    "additionalPrinterColumns": [
                        {"name": name, "type": kind, "jsonPath": path} for name, kind, path in columns
                    ],
                    "schema": {"openAPIV3Schema": schema_of(resource)},
                }
            ],
        },
    }


def _schema(model: type[Model], *, defaults: bool) -> Json:
    schema = model.model_json_schema(by_alias=True)
    return _structural(schema, schema.pop("$defs", {}), defaults)


def _structural(node: Json, definitions: Json, defaults: bool) -> Json:
    """Rewrite JSON Schema in the dialect of CRDs, which has neither references nor null."""
    node = dict(node)
    if "anyOf" in node:
        (present,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = {**present, **node}
    if "$ref" in node:
        node = {**definitions[node.pop("$ref").rpartition("/")[2]], **node}
    node.pop("title", None)
    default = node.pop("default", None)
    if defaults and default is not None:
        node["default"] = _without_nulls(default)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _structural(node[key], definitions, defaults)
    if "properties" in node:
        node["properties"] = {
            name: _structural(child, definitions, defaults) for name, child in node["properties"].items()
        }
    return node


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return value


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for each in RESOURCES:
            Path(folder, f"{each.plural}.yaml").write_text(render(each))
