"""Installs the programs that the cluster needs into the cache, and nowhere else."""

import asyncio
import shlex
import shutil
import sysconfig
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from keepstep_client.errors import CommandError, KeepstepError
from keepstep_client.local import cache
from keepstep_client.local.commands import Report, run

_KUBERNETES = "1.34.3"


@dataclass(frozen=True)
class CondaPrograms:
    name: str
    packages: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return cache.root() / "programs" / f"{self.name}-{cache.key(*self.packages)}"

    def install(self, report: Report = lambda _: None) -> Path:
        """Returns the folder that holds the executables."""

        def fill(prefix: Path) -> None:
            report(f"Installing {', '.join(package.split('=')[0] for package in self.packages)}")
            try:
                asyncio.run(self._install_into(prefix))
            except Exception as error:  # rattler's errors share no base class
                reason = str(error).strip().partition("\n")[0]
                raise KeepstepError(
                    f"Cannot install from conda-forge; check the network: {reason}"
                ) from error

        return cache.filled_once(self.folder, fill) / "bin"

    async def _install_into(self, prefix: Path) -> None:
        import rattler  # slow to import, and seldom needed

        downloads = cache.root() / "downloads"
        records = await rattler.solve(
            ["conda-forge"],
            self.packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


@dataclass(frozen=True)
class DebianPrograms:
    """Unpacked, not installed: installing containerd would start a service and displace Docker's."""

    name: str
    packages: tuple[str, ...]
    executables: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return cache.root() / "programs" / f"{self.name}-{cache.key(*self.packages, *self.executables)}"

    def install(self, report: Report = lambda _: None) -> Path:
        """Returns the folder that holds the executables."""

        def fill(prefix: Path) -> None:
            report(f"Installing {', '.join(self.packages)}")
            self._unpack(prefix / "root")
            for name in self.executables:
                cache.write(prefix / "bin" / name, _wrapper(prefix / "root", name), mode=0o755)

        return cache.filled_once(self.folder, fill) / "bin"

    def _unpack(self, root: Path) -> None:
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            for folder in ("lists", "archives"):
                Path(scratch, folder, "partial").mkdir(parents=True)
            # With lists and archives of its own, apt changes nothing on the host and needs no lock.
            options = (f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1")
            apt = ("apt-get", "--yes", *(f"--option={option}" for option in options))
            with suppress(CommandError):  # one broken third-party source is no reason to stop
                run(*apt, "update")
            # This also fetches the libraries that the host lacks.
            run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *self.packages)
            for archive in Path(scratch, "archives").glob("*.deb"):
                run("dpkg-deb", "--extract", archive, root)


def _wrapper(root: Path, name: str) -> str:
    program = shutil.which(name, path=":".join(f"{root}/{f}" for f in ("usr/bin", "usr/sbin", "bin", "sbin")))
    if program is None:
        raise KeepstepError(f"This system's packages did not bring `{name}`; Debian 12's do.")
    triplet = sysconfig.get_config_var("MULTIARCH")
    libraries = shlex.quote(f"{root}/usr/lib/{triplet}:{root}/lib/{triplet}")
    return f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.quote(program)} "$@"\n'


# Apart from the rest, since this folder goes on the user's PATH.
CLIENTS = CondaPrograms("clients", (f"kubernetes-client=={_KUBERNETES}", "kubernetes-helm==4.2.0"))
SERVERS = CondaPrograms(
    "servers",
    (
        f"kubernetes-server=={_KUBERNETES}",
        "etcd==3.4.16",
        "coredns==1.8.4",
        "minio-server==2025.01.20.14.49.07",
        "minio-client==2025.08.13.08.35.41",
        "prometheus==2.34.0",
    ),
)
CONTAINERS = CondaPrograms(
    "containers", (f"kubernetes-node=={_KUBERNETES}", "cni-plugins==1.3.0", "crun==1.27", "buildah==1.43.0")
)
SYSTEM = DebianPrograms(
    "system",
    packages=(
        "containerd",
        "catatonit",
        "nftables",
        "iproute2",
        "netavark",
        "mmdebstrap",
        "debian-archive-keyring",
    ),
    executables=("containerd", "containerd-shim-runc-v2", "ctr", "catatonit", "nft", "ip", "mmdebstrap"),
)
