"""All that can be said of a job without YAML.

Each field is a flag of the command, a keyword of the Python client, and a key of a project's defaults.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from keepstep_client.errors import KeepstepError
from keepstep_client.manifests import is_job_name, job_name_like

# To Kubernetes, a memory of 16 is so many bytes, and 512m half a byte.
_AMOUNTS = {
    "cpu": ("m?", "2 or 500m"),
    "memory": ("[MGT]i?", "512Mi or 16Gi"),
    "disk": ("[MGT]i?", "50Gi or 1Ti"),
}
# A field that means nothing without another.
_NEEDS = {
    "maximize": "objective",
    "input_secret": "inputs",
    "input_endpoint": "input_secret",
    "warm_start_checkpoint": "warm_start",
    "warm_start_state": "warm_start",
}


def _option(default: Any, help: str, *flags: str, **more: Any) -> Any:
    """Its flag follows from its name, unless some are given. `more` is for the flag too."""
    return field(default=default, metadata={"help": help, "flags": flags, **more})


@dataclass(frozen=True)
class Submission:
    code: str | os.PathLike[str]
    arguments: Sequence[object] = ()
    _: KW_ONLY
    image: str | None = _option(None, "With Python and the framework.", envvar="KEEPSTEP_IMAGE")
    name: str | None = _option(None, "The job's. Default: the script's or folder's.")
    script: str | None = _option(None, "Which file of the folder to run.")
    module: str | None = _option(None, "Or which module, as for python -m.", "--module", "-m")
    only_arguments: bool = _option(False, "Do not add the script's arguments to the earlier ones.")
    requirements: str | os.PathLike[str] | None = _option(  # noqa: RUF009
        None, "A requirements file or a pyproject.toml. Default: the folder's.", "--requirements", "-r"
    )
    no_requirements: bool = _option(False, "Install nothing.")
    include: Sequence[str] = _option((), "Also ship these ignored, hidden or secret files.", metavar="GLOB")
    exclude: Sequence[str] = _option((), "Leave these out, as a line of .gitignore would.", metavar="PATTERN")
    inputs: Mapping[str, str] | None = _option(
        None, "An object or a folder in a bucket, for /inputs/NAME.", "--input", metavar="NAME=URL"
    )
    input_secret: str | None = _option(None, "The Secret with the inputs' keys. Default: the store's.")
    input_endpoint: str | None = _option(None, "Their server, with --input-secret. Default: the cloud's.")
    framework: str | None = _option(None, "TensorFlow, PyTorch or JAX: whose variables the script gets.")
    workers: int = _option(1, "How many pods train.", min=1, max=1000)
    min_workers: int | None = _option(None, "Train on with as few as this while machines are missing.", min=1)
    gpus: int = _option(0, "For each worker.", min=0, max=64)
    cpu: str | None = _option(None, "Requested for each worker, such as 4.")
    memory: str | None = _option(None, "Request and limit for each worker, such as 16Gi.")
    disk: str | None = _option(None, "For each worker's inputs, packages and checkpoints, such as 200Gi.")
    parameters: Mapping[str, object] | None = _option(None, "For run.parameters.", "--parameter", "-p")
    env: Mapping[str, str] | None = _option(None, "A variable.")
    secrets: Sequence[str] = _option(
        (), "A Secret whose keys become variables, or one of them.", "--secret", metavar="NAME|VAR=NAME/KEY"
    )
    objective: str | None = _option(None, "The metric that picks the best checkpoint.")
    maximize: bool = _option(False, "A higher objective is better.")
    run: str | None = _option(None, "The run to write to, or to continue.")
    warm_start: str | None = _option(None, "Begin with the weights of a job, sweep/NAME, run/NAME or a URL.")
    warm_start_checkpoint: str | None = _option(None, "Latest (the default), Best or an id.")
    warm_start_state: str | None = _option(None, "Weights (the default), Matching or All.")
    node_selector: Mapping[str, str] | None = _option(None, "A label that the nodes must have.")
    tolerations: Sequence[str] = _option(
        (), "A taint that the nodes may have.", "--toleration", metavar="KEY[=VALUE][:EFFECT]"
    )
    volumes: Sequence[str] = _option(
        (), "Mount a claim, secret/NAME or configmap/NAME.", "--volume", metavar="NAME:PATH[:ro]"
    )
    priority_class: str | None = _option(None, "The pods' PriorityClass.")
    service_account: str | None = _option(None, "The pods', whose identity opens a store without keys.")
    pull_secret: str | None = _option(None, "The Secret for the image's registry, or several with commas.")
    user: int | None = _option(None, "Run as this uid, as restricted namespaces need.", min=0)
    backoff_limit: int | None = _option(
        None, "So many of its own failures it survives. Default: 3. 0 gives up at the first.", min=0
    )
    replace: bool = _option(False, "First delete a job of the same name. Its run stays.")

    def check(self) -> None:
        if self.name is not None and not is_job_name(self.name):
            raise KeepstepError(f"{self.name!r} cannot be a job's name; {job_name_like(self.name)} can.")
        if self.image is None:
            raise KeepstepError("Name an image with --image, or as image in the project's keepstep.toml.")
        if not self.image or re.search(r"\s", self.image):
            raise KeepstepError(f"{self.image!r} is not an image's name.")
        if self.min_workers is not None and not 1 <= self.min_workers <= self.workers:
            raise KeepstepError(
                f"min-workers must be from 1 to workers, which is {self.workers}, not {self.min_workers}."
            )
        for name, (unit, examples) in _AMOUNTS.items():
            amount = getattr(self, name)
            if amount is not None and not re.fullmatch(rf"[0-9]*\.?[0-9]+{unit}", str(amount)):
                raise KeepstepError(f"{name} must be a quantity such as {examples}, not {amount!r}.")
        for name in self.parameters or ():
            require_parameter_name(name)
        self._check_combinations()

    def _check_combinations(self) -> None:
        for name, needed in _NEEDS.items():
            if getattr(self, name) and not getattr(self, needed):
                article = "an " * (needed == "objective")
                raise KeepstepError(f"{name} needs {article}{needed}.".replace("_", "-"))
        for one, other in (("script", "module"), ("requirements", "no_requirements")):
            if getattr(self, one) and getattr(self, other):
                raise KeepstepError(f"Give {one} or {other}, not both.".replace("_", "-"))


@dataclass(frozen=True)
class SweepSubmission(Submission):
    _: KW_ONLY
    over: Mapping[str, object] | None = _option(
        None,
        "A parameter or a script's --flag, with A,B,C or log:MIN:MAX, linear:MIN:MAX or integer:MIN:MAX.",
        metavar="NAME=VALUES",
    )
    method: str | None = _option(None, "Grid, Random or Adaptive. Default: Random with --trials, else Grid.")
    trials: int | None = _option(None, "How many to run.", min=1)
    parallelism: int = _option(1, "How many trials run at once.", min=1)


def require_parameter_name(name: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]{0,62}", name):
        raise KeepstepError(f"A parameter's name must be lower-case letters, digits and _, not {name!r}.")
