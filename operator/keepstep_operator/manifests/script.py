"""What a job's spec says about the script that it runs."""

import re
from collections.abc import Iterator

from keepstep.protocol import names
from keepstep_operator.manifests.naming import digest
from keepstep_operator.resource.job import TrainingJob

_SCRIPT = ("image", "command", "args", "env", "envFrom", "workingDir")
# To the kubelet, $$(NAME) is no reference.
_REFERENCE = re.compile(rf"\$\$\([^)]*\)|\$\$|{names.PARAMETER_PREFIX}(\w+)")


def script_hash(job: TrainingJob) -> str:
    """Changes when the trainers may compute something else, and not with their resources or their nodes."""
    scripts = {}
    for name, role in job.spec.roles:
        if role and name != names.EVALUATOR:
            spec = role.template["spec"]
            # Volumes and init containers may bring its code or its data.
            volumes = [each for each in spec.get("volumes") or () if "emptyDir" not in each]
            containers = [names.find_trainer(spec["containers"]), *(spec.get("initContainers") or ())]
            scripts[name] = [volumes, *(list(map(each.get, _SCRIPT)) for each in containers)]
    code, inputs = job.spec.code, job.spec.inputs or ()
    project = [*([code.sha256] if code else ()), *([each.name, each.url] for each in inputs)]
    return digest([scripts, job.spec.parameters, *project])


def passed_parameters(job: TrainingJob) -> Iterator[str]:
    """Those that a template hands to its script in ways that the library cannot see."""
    for role in filter(None, dict(job.spec.roles).values()):
        trainer = names.find_trainer(role.template["spec"]["containers"])
        values = (each.get("value") for each in trainer.get("env") or ())
        for text in (*(trainer.get("command") or ()), *(trainer.get("args") or ()), *values):
            yield from (name.lower() for name in _REFERENCE.findall(str(text)) if name)
