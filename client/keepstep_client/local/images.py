"""The local cluster's images, and what each is built from. No pod runs one that must be pulled."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from keepstep_client import assets
from keepstep_client.local.commands import Report

FIND_LINKS = "PIP_FIND_LINKS"

# buildah prints "STEP 3/9: RUN ...", Docker "#7 [3/6] RUN ...", and its old builder "Step 3/9 : RUN ...".
_STEP = re.compile(r"(?:STEP|Step|^#\d+ \[(?:[\w-]+ )?) *(\d+/\d+)[]: ]+(?:FROM|RUN)")
# Most of the time goes to one step, in which pip installs.
_PIP = {
    re.compile(r"Downloading (\w+)-\S+ \((\d{3})\.\d MB\)"): ", downloading {} ({} MB)",
    re.compile("Installing collected packages"): ", installing the packages",
    re.compile("Successfully installed"): ", finishing the layer",
}


@dataclass(frozen=True)
class Recipe:
    name: str
    dockerfile: str
    # Files, folders, and patterns such as folder/*.py.
    sources: tuple[str, ...]
    # Its build is given this machine's PIP_FIND_LINKS.
    finds_links: bool = False

    def pinned_name(self, identity: str) -> str:
        """A second name that changes with the image, so that Kubernetes sees when it has changed."""
        return f"{self.name}-{identity.removeprefix('sha256:')[:12]}"

    @contextmanager
    def context(self) -> Iterator[Path]:
        """A build context that holds nothing else."""
        with tempfile.TemporaryDirectory(prefix="keepstep-") as folder:
            files = (name for source in self.sources for name in assets.matching(source))
            assets.copy((self.dockerfile, *files), Path(folder))
            yield Path(folder)

    @property
    def links(self) -> list[str]:
        """The folders and pages in which its pip looks for wheels, beside the index."""
        return os.environ.get(FIND_LINKS, "").split() if self.finds_links else []

    def reader(self, report: Report) -> Report:
        """Reports what tells how far a build is, of the lines that its engine prints."""
        step = f"Building {self.name}"

        def read(line: str) -> None:
            nonlocal step
            if found := _STEP.search(line):
                step = f"Building {self.name}: step {found[1]}"
                report(step)
            for pattern, words in _PIP.items():
                if found := pattern.search(line):
                    report(step + words.format(*found.groups()))

        return read


OPERATOR = Recipe(
    "keepstep/operator:dev",
    "operator/Dockerfile",
    (
        "operator/requirements.txt",
        "operator/keepstep_operator",
        "worker_image/keepstep",
        "worker_image/keepstep_agent",
    ),
)
WORKER = Recipe(
    "keepstep/worker:dev",
    "worker_image/Dockerfile",
    (
        "worker_image/requirements.txt",
        "worker_image/requirements-cuda.txt",
        "worker_image/keepstep",
        "examples",
    ),
)
# The name is the chart's default.
MINIO = Recipe("keepstep/minio:2025.01.20", "charts/minio_image/Dockerfile", ("charts/minio_image",))
PROMETHEUS = Recipe("keepstep/prometheus:dev", "client/keepstep_client/local/prometheus.Dockerfile", ())
STANDARD = (MINIO, PROMETHEUS, OPERATOR, WORKER)
# Only on request.
JAX = Recipe(
    "keepstep/jax:dev",
    "examples/jax-flax/Dockerfile",
    ("examples/jax-flax/requirements.txt", "examples/jax-flax/*.py"),
)
TORCH = Recipe(
    "keepstep/torch:dev",
    "examples/torch/Dockerfile",
    ("examples/torch/requirements.txt", "examples/torch/*.py"),
    finds_links=True,
)
HOROVOD = Recipe(
    "keepstep/horovod:dev",
    "examples/tensorflow-2.15/Dockerfile",
    ("examples/tensorflow-2.15/requirements.txt", "examples/tensorflow-2.15/*.py"),
)
