"""The entry point for Python."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from keepstep_client.handles import Job, Sweep
from keepstep_client.kubectl import JOBS, SWEEPS, Kubectl
from keepstep_client.status import JobStatus, SweepStatus
from keepstep_client.submit.submission import Submission, send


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

    def submit(
        self,
        code: str | os.PathLike[str],
        arguments: Sequence[str] = (),
        *,
        image: str,
        name: str | None = None,
        script: str | None = None,
        framework: str | None = None,
        workers: int = 1,
        min_workers: int | None = None,
        gpus: int = 0,
        cpu: str | None = None,
        memory: str | None = None,
        parameters: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        objective: str | None = None,
        maximize: bool = False,
        run: str | None = None,
        pull_secret: str | None = None,
        user: int | None = None,
        service_account: str | None = None,
        backoff_limit: int | None = None,
    ) -> Job:
        """Ships a script or a small folder and runs it in `image`. The arguments are `keepstep submit`'s."""
        if isinstance(arguments, str):
            raise TypeError(f"arguments must be a list of words, not the one text {arguments!r}.")
        submission = Submission(
            code=Path(code),
            image=image,
            arguments=[str(each) for each in arguments],
            name=name,
            script=script,
            framework=framework,
            workers=workers,
            min_workers=min_workers,
            gpus=gpus,
            cpu=cpu,
            memory=memory,
            parameters={key: str(value) for key, value in (parameters or {}).items()},
            env={key: str(value) for key, value in (env or {}).items()},
            objective=objective,
            maximize=maximize,
            run=run,
            pull_secret=pull_secret,
            user=user,
            service_account=service_account,
            backoff_limit=backoff_limit,
        )
        return self.job(send(submission, self._kubectl)["metadata"]["name"])

    def job(self, name: str) -> Job:
        return Job(self._kubectl, name, self._storage_endpoint)

    def jobs(self, *, all_namespaces: bool = False, selector: str = "") -> list[JobStatus]:
        return list(map(JobStatus, self._kubectl.items(JOBS, *_scope(all_namespaces, selector))))

    def sweep(self, name: str) -> Sweep:
        return Sweep(self._kubectl, name, self._storage_endpoint)

    def sweeps(self, *, all_namespaces: bool = False, selector: str = "") -> list[SweepStatus]:
        return list(map(SweepStatus, self._kubectl.items(SWEEPS, *_scope(all_namespaces, selector))))


def _scope(all_namespaces: bool, selector: str) -> list[str]:
    return [f"--all-namespaces={str(all_namespaces).lower()}", f"--selector={selector}"]
