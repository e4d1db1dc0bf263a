"""What the commands that reach a cluster share, after kubectl."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any

import typer

from keepstep.protocol import names
from keepstep_client.client import Client
from keepstep_client.errors import KeepstepError
from keepstep_client.handles import Job, Sweep
from keepstep_client.kubectl import JOBS, SWEEPS, Kubectl
from keepstep_client.manifest_text import Form, render
from keepstep_client.manifests import framework_named

COMPLETION_SECONDS = 5

_JOB, _SWEEP = names.JOB_KIND.lower(), names.SWEEP_KIND.lower()
_JOB_KINDS = ("", "tj", _JOB, names.JOB_PLURAL, f"{_JOB}.{names.GROUP}", JOBS)
_SWEEP_KINDS = ("sweep", "tsw", _SWEEP, names.SWEEP_PLURAL, f"{_SWEEP}.{names.GROUP}", SWEEPS)
_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}


def kubectl_of(context: typer.Context) -> Kubectl:
    """The flags may stand before the command's name or after it."""
    own, first = context.params, context.find_root().params
    return Kubectl(*(own.get(name) or first.get(name) for name in _FLAGS))


def _completer(*arguments: str) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        with suppress(KeepstepError):
            listed = kubectl_of(ctx).run(*arguments, "--output=name", seconds=COMPLETION_SECONDS)
            return [
                name for line in listed.split() if (name := line.rpartition("/")[2]).startswith(incomplete)
            ]
        return []

    return complete


complete_jobs, complete_sweeps = _completer("get", JOBS), _completer("get", SWEEPS)

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", help="Default: kubectl's.", autocompletion=_completer("get", "namespaces")
    ),
]
Context = Annotated[
    str | None, typer.Option(help="Of the kubeconfig.", autocompletion=_completer("config", "get-contexts"))
]
Kubeconfig = Annotated[str | None, typer.Option(help="Default: kubectl's.")]
_FLAGS = {"namespace": Namespace, "context": Context, "kubeconfig": Kubeconfig}

Framework = Annotated[
    str | None,
    typer.Option(
        help="TensorFlow, PyTorch or JAX: whose variables the script gets.",
        callback=lambda text: text and framework_named(text),
    ),
]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A job's name.", autocompletion=complete_jobs)]
Names = Annotated[
    list[str], typer.Argument(metavar="NAME...", help="Jobs, or sweep/NAME.", autocompletion=complete_jobs)
]
Output = Annotated[Form | None, typer.Option("--output", "-o", help="For programs.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Not only in one.")]
Selector = Annotated[
    str, typer.Option("--selector", "-l", help="Only those with such labels.", show_default=False)
]
NoHeaders = Annotated[bool, typer.Option("--no-headers", help="Leave the table's first line out.")]
Endpoint = Annotated[str | None, typer.Option(help="The store's server, as this machine reaches it.")]
ServiceAccount = Annotated[
    str | None, typer.Option(help="The pods' service account, whose identity opens a store without keys.")
]


def on_cluster(command: Callable[..., None], more: Sequence[inspect.Parameter] = ()) -> Callable[..., None]:
    """Gives a command kubectl's flags in place of its first parameter, which then is made from them.

    It also gets `more`, of which those that the user has set reach its `**` parameter.
    """

    @wraps(command)
    def with_flags(ctx: typer.Context, **given: Any) -> None:
        sources = {each.name: ctx.get_parameter_source(each.name) for each in more}
        unset = (name for name, source in sources.items() if source is None or source.name == "DEFAULT")
        left_out = {*_FLAGS, *unset}
        command(kubectl_of(ctx), **{name: value for name, value in given.items() if name not in left_out})

    kind, own = inspect.Parameter.KEYWORD_ONLY, list(inspect.signature(command).parameters.values())[1:]
    parameters = [
        inspect.Parameter("ctx", kind, annotation=typer.Context),
        *(each.replace(kind=kind) for each in own if each.kind != each.VAR_KEYWORD),
        *more,
        *(inspect.Parameter(name, kind, default=None, annotation=each) for name, each in _FLAGS.items()),
    ]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    del with_flags.__wrapped__
    return with_flags


def client_for(kubectl: Kubectl, endpoint: str | None = None) -> Client:
    return Client(
        kubectl.chosen_namespace,
        context=kubectl.context,
        kubeconfig=kubectl.kubeconfig,
        storage_endpoint=endpoint,
    )


def job_named(kubectl: Kubectl, name: str, endpoint: str | None = None) -> Job:
    if not isinstance(found := named(kubectl, name, endpoint), Job):
        raise typer.BadParameter(f"{name} is a sweep: use `keepstep sweep show`, or name one of its trials.")
    return found


def named(kubectl: Kubectl, name: str, endpoint: str | None = None) -> Job | Sweep:
    kind, _, own = name.rpartition("/")
    if kind.lower() not in (*_JOB_KINDS, *_SWEEP_KINDS) or not own:
        raise typer.BadParameter(f"{name!r} is neither a job's name nor sweep/NAME.")
    return Sweep(kubectl, own, endpoint) if kind.lower() in _SWEEP_KINDS else Job(kubectl, own, endpoint)


def title_of(target: Job | Sweep) -> str:
    """As kubectl names what it has changed."""
    return f"{_JOB if isinstance(target, Job) else _SWEEP}.{names.GROUP}/{target.name}"


def seconds_in(duration: str) -> float:
    if not re.fullmatch(r"([0-9]+(\.[0-9]+)?[hms])+|[0-9]+(\.[0-9]+)?", duration):
        raise typer.BadParameter(f"{duration!r} is no duration such as 30s or 1h30m.", param_hint="--timeout")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall("([0-9.]+)([hms]?)", duration))


def pairs_in(texts: list[str] | None, flag: str) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals) or name in pairs:
            raise typer.BadParameter(f"{text!r} must be NAME=VALUE, with each name once.", param_hint=flag)
        pairs[name] = value
    return pairs


def print_data(data: Any, form: Form) -> None:
    typer.echo(render([data], form), nl=False)
