"""The part of a pod's volume that holds a project's code, packages, inputs and outputs for all attempts."""

from __future__ import annotations

from pathlib import Path

# A snapshot of the code is a gzipped tar file. This is its key in a ConfigMap.
ARCHIVE = "code.tar.gz"
INPUTS = "inputs"
WORKSPACE = "workspace"
OUTPUTS = "outputs"


class ProjectFolder:
    def __init__(self, pod_dir: Path) -> None:
        # Written by the agent.
        self.archive = pod_dir / ARCHIVE
        self.inputs = pod_dir / INPUTS
        # A checksum of which objects those are.
        self.inputs_digest = pod_dir / "inputs-digest"
        # What holds the pod up, for as long as `prepared` is missing.
        self.activity = pod_dir / "preparing"
        # The archive and all inputs are there.
        self.fetched = pod_dir / "fetched"
        # Which of the outputs are in the store.
        self.stored_outputs = pod_dir / "stored-outputs.json"
        # Written by the launcher.
        self.workspace = pod_dir / WORKSPACE
        self.packages = pod_dir / "packages"
        # A script may start. Touched by the launcher, or by the agent if the job has no code.
        self.prepared = pod_dir / "prepared"
        # Written by the script, which may also remove it and make it anew, as on its author's machine.
        self.outputs = self.workspace / OUTPUTS

    def preparing(self) -> str | None:
        try:
            return None if self.prepared.exists() else self.activity.read_text(encoding="utf-8")
        except FileNotFoundError:
            return None
