"""The back end for machines with Docker: kind runs the nodes as containers."""

import shutil
from collections.abc import Mapping

from keepstep_client import assets
from keepstep_client.errors import CommandError, MissingPrerequisiteError
from keepstep_client.local import cache, clients, programs
from keepstep_client.local.commands import Report, follow, run, succeeds
from keepstep_client.local.images import FIND_LINKS, Recipe
from keepstep_client.local.installation import STORE_FOLDER
from keepstep_client.local.progress import counted

# Not plain "keepstep", which a user may have called a cluster of their own: a start removes its namesake.
_CLUSTER = "keepstep-local"
# Docker Desktop's share of a laptop with 8 GB just reaches this. Colima's default is 2 GB.
_LEAST_GB = 3.5
_SETTINGS = {
    "BUILDKIT_PROGRESS": "plain",
    # An attestation holds the time of the build, so an unchanged image would get a new digest.
    "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
    # Many set this to amd64 on Apple silicon, where the nodes and their images must be native.
    "DOCKER_DEFAULT_PLATFORM": "",
    "KIND_EXPERIMENTAL_PROVIDER": "docker",
}


def obstacle() -> str | None:
    """What the user must do before Docker can be used, if anything."""
    if not shutil.which("docker"):
        return "install Docker"
    return None if succeeds("docker", "info") else "start Docker, so that `docker info` succeeds"


def check_memory() -> None:
    """On macOS, Docker has only what its virtual machine was given."""
    gigabytes = int(run("docker", "info", "--format={{.MemTotal}}")) / 2**30
    if gigabytes < _LEAST_GB:
        raise MissingPrerequisiteError(
            f"Docker has {gigabytes:.1f} GB of memory, too little for the cluster: give it 8 in its settings."
        )


class Kind:
    name = "kind"
    nodes = (f"{_CLUSTER}-control-plane", f"{_CLUSTER}-worker")
    programs = (programs.KIND,)

    def is_up(self) -> bool:
        try:
            states = run("docker", "inspect", "--format={{.State.Running}}", *self.nodes).split()
        except CommandError:
            return False
        # kind writes the kubeconfig last.
        return set(states) == {"true"} and clients.kubeconfig(cache.cluster_folder()).exists()

    def build(self, recipe: Recipe, report: Report) -> str:
        """Returns the image's digest."""
        report(f"Building {recipe.name}")
        with recipe.context() as context:
            options: tuple[str, ...] = (f"--file={context / recipe.dockerfile}", f"--tag={recipe.name}")
            # Docker's builds cannot see this machine's folders.
            if pages := [each for each in recipe.links if each.startswith(("http://", "https://"))]:
                options += (f"--build-arg={FIND_LINKS}={' '.join(pages)}",)
            follow("docker", "build", *options, context, reader=recipe.reader(report), env=_SETTINGS)
        return run("docker", "image", "inspect", "--format={{.Id}}", recipe.name).strip()

    def start(self, images: Mapping[str, str], report: Report) -> None:
        """`images` gives the digest of each name that the nodes must know."""

        def read(line: str) -> None:
            if line.startswith("•"):  # kind begins each of its steps so
                report(line.strip("•. "))

        if not self.is_up():
            self.down()  # containers that outlived their cluster folder would be in the way
            config = f"--config={assets.path('kind-config.yaml')}"
            follow(*_kind("create", "cluster", config, _kubeconfig()), reader=read, env=_SETTINGS)
        run("docker", "exec", self.nodes[0], "mkdir", "-p", STORE_FOLDER)
        for name, placed in counted(list(images), report):
            placed(f"Loading {name}")
            run("docker", "tag", images[name], name)
            run(*_kind("load", "docker-image", name), env=_SETTINGS)

    def down(self) -> None:
        # Without Docker the containers do not run, and the next start removes them.
        if obstacle() is None:
            programs.KIND.install()
            run(*_kind("delete", "cluster", _kubeconfig()), env=_SETTINGS)


def _kind(*arguments: str) -> tuple[str, ...]:
    return (str(programs.KIND.folder / "bin" / "kind"), *arguments, f"--name={_CLUSTER}")


def _kubeconfig() -> str:
    """Without this flag kind would edit the user's own kubeconfig."""
    return f"--kubeconfig={clients.kubeconfig(cache.cluster_folder())}"
