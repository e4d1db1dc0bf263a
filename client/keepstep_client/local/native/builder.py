"""Builds the cluster's images with buildah. An image whose sources are unchanged is not built again."""

import os
import resource
import shutil
import ssl
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keepstep_client.local import cache, programs
from keepstep_client.local.commands import Report, run
from keepstep_client.local.images import OPERATOR, WORKER, Recipe
from keepstep_client.local.native.oci import Image, Layout

PAUSE = "keepstep/pause:dev"
MINIO = "keepstep/minio:dev"
PROMETHEUS = "keepstep/prometheus:dev"

# Stands in for python:3.11-slim-bookworm, so that no image registry is needed.
_BASE_OPTIONS = ("--variant=apt", "--include=ca-certificates,netbase,passwd,python3,python3-venv", "bookworm")
_ON_HOST = ("--isolation=chroot", "--network=host")
_BASE = f"localhost/base:{cache.key(*_BASE_OPTIONS)}"


def layout() -> Layout:
    return Layout(cache.root() / "images" / "oci")


def build_all(report: Report) -> dict[str, Image]:
    """Returns each image by its name."""
    builder = _Builder(report)
    servers, system = programs.SERVERS.folder / "bin", programs.SYSTEM.folder / "root/usr/bin"
    tags = {
        PAUSE: builder.assemble(PAUSE, [system / "catatonit"], 'ENTRYPOINT ["catatonit", "-P"]'),
        MINIO: builder.assemble(MINIO, [servers / "minio", servers / "mc"]),
        PROMETHEUS: builder.assemble(PROMETHEUS, [servers / "prometheus"]),
        OPERATOR.name: builder.build(OPERATOR),
        WORKER.name: builder.build(WORKER),
    }
    if builder.has_built:
        layout().keep_only(set(tags.values()))
        _buildah("rmi", "--prune")
    return {name: image for name, tag in tags.items() if (image := layout().find(tag))}


@dataclass
class _Builder:
    """`build` and `assemble` return the image's tag in the layout, which is a key of its sources."""

    report: Report
    has_built: bool = False

    def build(self, recipe: Recipe) -> str:
        with recipe.context() as context:
            tag = cache.key(_BASE, cache.content_key(context))
            options = (f"--build-arg=BASE={_BASE}", f"--file={context / recipe.dockerfile}")
            return self._unless_built(recipe.name, tag, lambda: _build(recipe.name, context, *options))

    def assemble(self, name: str, executables: list[Path], instruction: str = "") -> str:
        """An image of the base and some installed programs, whose paths tell their versions."""
        dockerfile = f"FROM {_BASE}\nCOPY bin /usr/local/bin\nUSER 65532:65532\n{instruction}\n"

        def build() -> None:
            with tempfile.TemporaryDirectory(prefix="keepstep-") as folder:
                cache.write(Path(folder, "Dockerfile"), dockerfile)
                Path(folder, "bin").mkdir()
                for executable in executables:
                    shutil.copy(executable, Path(folder, "bin"))
                _build(name, Path(folder), "--layers=false")

        return self._unless_built(name, cache.key(dockerfile, *map(str, executables)), build)

    def _unless_built(self, name: str, tag: str, build: Callable[[], None]) -> str:
        if layout().find(tag) is None:
            if not self.has_built:
                self._prepare()
            self.report(f"Building {name}")
            build()
            # `push` would compress every layer again. `commit` skips those that the layout has.
            container = _buildah("from", "--pull=never", f"localhost/{name}").strip()
            _buildah("commit", "--rm", "--disable-compression", container, f"oci:{layout().folder}:{tag}")
            self.has_built = True
        return tag

    def _prepare(self) -> None:
        _buildah("rm", "--all")  # what an interrupted build left
        if _BASE in _buildah("images", "--format={{.Name}}:{{.Tag}}").split():
            return
        self.report("Building a Debian base image; the first start takes a few minutes")
        keyring = programs.SYSTEM.folder / "root/usr/share/keyrings/debian-archive-keyring.gpg"
        with tempfile.TemporaryDirectory(prefix="keepstep-") as folder:
            Path(folder).chmod(0o755)  # apt downloads as a user of its own
            options = (f"--keyring={shutil.copy(keyring, folder)}", *_BASE_OPTIONS)
            _isolated("mmdebstrap", *options, f"{folder}/base.tar")
            cache.write(Path(folder, "Dockerfile"), "FROM scratch\nADD base.tar /\n")
            _buildah("build", *_ON_HOST, f"--tag={_BASE}", folder)


def _build(name: str, context: Path, *options: str) -> None:
    # Behind a proxy that signs with its own authority, pip needs the host's idea of whom to trust.
    trusted = ssl.get_default_verify_paths().cafile
    mounts = [f"--volume={trusted}:/etc/ssl/certs/ca-certificates.crt:ro"] if trusted else []
    # By default buildah raises these limits, which not every root may do.
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    limits = ["--ulimit={}={}:{}".format(word, *resource.getrlimit(kind)) for word, kind in kinds.items()]
    always = (*_ON_HOST, "--pull=never", "--layers", f"--tag=localhost/{name}")
    _buildah("build", *always, *mounts, *limits, *options, str(context))


def _buildah(*arguments: str) -> str:
    folder = cache.root() / "images" / "buildah"
    policy = cache.write(folder / "policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}')
    command, *rest = arguments
    storage = (f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=overlay")
    # Nothing is ever pulled, so there are no signatures to check.
    signatures = [f"--signature-policy={policy}"] if command in ("build", "from", "commit") else []
    # Whatever its root, buildah also writes under /var/lib and prunes under TMPDIR.
    (folder / "tmp").mkdir(exist_ok=True)
    confined = ("sh", "-c", 'mount -t tmpfs tmpfs /var/lib && exec "$@"', "sh")
    # It insists on finding netavark, even for a build that uses the host's network.
    engine = f'[engine]\nhelper_binaries_dir = ["{programs.SYSTEM.folder}/root/usr/lib/podman"]\n'
    settings = (f"TMPDIR={folder}/tmp", f"CONTAINERS_CONF={cache.write(folder / 'containers.conf', engine)}")
    return _isolated(*confined, "env", *settings, "buildah", *storage, command, *signatures, *rest)


def _isolated(*command: str) -> str:
    """In a mount namespace of its own, so that an interrupted build leaves nothing mounted."""
    folders = (programs.CONTAINERS.folder / "bin", programs.SYSTEM.folder / "bin")
    path = os.pathsep.join((*map(str, folders), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"))
    return run("unshare", "--mount", *command, env={"PATH": path})
