"""The entry point for Python."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from keepstep_client.checkpoints.locating import namespace_folder, of_each_run
from keepstep_client.checkpoints.runs import RunSummary, summarize
from keepstep_client.handles import Job, Sweep
from keepstep_client.kubectl import JOBS, SWEEPS, Kubectl
from keepstep_client.status import JobStatus, SweepStatus
from keepstep_client.submit.options import Options, as_options
from keepstep_client.submit.sending import send
from keepstep_client.submit.submission import Submission, SweepSubmission

P = ParamSpec("P")
T = TypeVar("T")


def _with_keywords_of(
    kind: Callable[P, Submission],
) -> Callable[[Callable[[Any, Options], T]], Callable[Concatenate[Any, P], T]]:
    """The method gets only those that were given, since a project's defaults stand in for the others."""
    signature = inspect.signature(kind).replace(return_annotation=inspect.Signature.empty)

    def decorate(method: Callable[[Any, Options], T]) -> Callable[Concatenate[Any, P], T]:
        @wraps(method)
        def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
            return method(self, as_options(signature.bind(*arguments, **keywords).arguments))

        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        call.__signature__ = signature.replace(parameters=[own, *signature.parameters.values()])  # type: ignore[attr-defined]
        return call

    return decorate


class Client:
    """Reaches the cluster as kubectl does, which must be installed.

    Args:
        namespace, context, kubeconfig: As kubectl's flags.
        storage_endpoint: The store's URL, where this machine has another way to it than the pods.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        storage_endpoint: str | None = None,
    ) -> None:
        self._kubectl = Kubectl(namespace, context, os.path.expanduser(kubeconfig) if kubeconfig else None)
        self._storage_endpoint = storage_endpoint

    @_with_keywords_of(Submission)
    def submit(self, options: Options) -> Job:
        """Ships a script or a project's folder and runs it. The keywords are `keepstep submit`'s flags."""
        return self.job(send(options, Submission, self._kubectl, self._storage_endpoint)["metadata"]["name"])

    @_with_keywords_of(SweepSubmission)
    def submit_sweep(self, options: Options) -> Sweep:
        """Likewise, once for each trial. `over` has the values for each parameter or --flag."""
        created = send(options, SweepSubmission, self._kubectl, self._storage_endpoint)
        return self.sweep(created["metadata"]["name"])

    def job(self, name: str) -> Job:
        return Job(self._kubectl, name, self._storage_endpoint)

    def jobs(self, *, all_namespaces: bool = False, selector: str = "") -> list[JobStatus]:
        return list(map(JobStatus, self._kubectl.items(JOBS, *_scope(all_namespaces, selector))))

    def runs(self) -> list[RunSummary]:
        """Those of the namespace in the chart's storage, oldest first, with or without their jobs."""
        jobs = self._kubectl.items(JOBS)
        with namespace_folder(self._kubectl, self._storage_endpoint) as folder:
            runs = of_each_run(folder, lambda run: summarize(run, jobs))
        return sorted(runs, key=lambda each: each.time.timestamp() if each.time else 0)

    def sweep(self, name: str) -> Sweep:
        return Sweep(self._kubectl, name, self._storage_endpoint)

    def sweeps(self, *, all_namespaces: bool = False, selector: str = "") -> list[SweepStatus]:
        return list(map(SweepStatus, self._kubectl.items(SWEEPS, *_scope(all_namespaces, selector))))


def _scope(all_namespaces: bool, selector: str) -> list[str]:
    return [f"--all-namespaces={str(all_namespaces).lower()}", f"--selector={selector}"]
