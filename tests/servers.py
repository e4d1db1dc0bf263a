"""The stores that only tests need. bench/servers.py has the others."""

import base64
import http.client
import json
import os
import secrets
import shutil
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from bench.servers import free_ports, serving
from keepstep_client.local import cache, programs
from keepstep_client.local.commands import run
from keepstep_client.local.native import credentials
from keepstep_client.local.native.api_server import LOOPBACK
from keepstep_client.local.native.credentials import Authority

SEAWEEDFS = programs.CondaPrograms("seaweedfs", ("seaweedfs==4.18",))

NODE = programs.CondaPrograms("node", ("nodejs==22.22.3",))
AZURITE = Path(__file__).with_name("azurite")


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    access_key: str
    secret_key: str


@contextmanager
def seaweedfs_server(folder: Path) -> Iterator[S3Server]:
    """A SeaweedFS without buckets."""
    options = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(options, free_ports(len(options)), strict=True))
    server = S3Server(f"http://{LOOPBACK}:{ports['s3.port']}", secrets.token_hex(8), secrets.token_hex(16))
    keys = {"accessKey": server.access_key, "secretKey": server.secret_key}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        *("weed", "server", "-s3", f"-ip={LOOPBACK}", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=500"),
        *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
        *(f"-{option}={port}" for option, port in ports.items()),
    ]

    def ready() -> bool:
        with closing(http.client.HTTPConnection(LOOPBACK, ports["s3.port"], timeout=5)) as connection:
            try:
                connection.request("GET", "/status")
                return connection.getresponse().status == http.client.OK
            except OSError:
                return False

    with serving(command, folder, ready, package=SEAWEEDFS):
        yield server


@dataclass(frozen=True)
class Azurite:
    endpoint: str
    account: str
    key: str
    authority: Authority


def install_azurite() -> Path:
    """Microsoft's emulator of Azure Storage, as its lock pins it. Returns its program for blobs."""
    node = NODE.install()

    def fill(folder: Path) -> None:
        shutil.copytree(AZURITE, folder, dirs_exist_ok=True)
        options = (
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--no-update-notifier",
            f"--prefix={folder}",
        )
        run(node / "npm", "ci", *options, env={**os.environ, "PATH": f"{node}:{os.defpath}"})

    name = f"azurite-{cache.key((AZURITE / 'package-lock.json').read_text())}"
    return cache.filled_once(cache.root() / "programs" / name, fill) / "node_modules/.bin/azurite-blob"


def _self_signed(folder: Path) -> credentials.Identity:
    """Azurite reads the source of a copy from itself, and then trusts nothing but its own certificate."""
    key, name = credentials._new_key(), credentials._subject("azurite")
    hosts = x509.SubjectAlternativeName([credentials._host(LOOPBACK)])
    certificate = credentials._draft(name, name, key).add_extension(hosts, False).sign(key, hashes.SHA256())
    return credentials.Identity(
        credentials._write_certificate(folder / "azurite.crt", certificate),
        credentials._write_key(folder / "azurite.key", key),
    )


@contextmanager
def azurite_server(folder: Path) -> Iterator[Azurite]:
    """With TLS, without which it takes no tokens. It checks a token's claims, but no signature."""
    (port,) = free_ports(1)
    key, authority = (
        base64.b64encode(secrets.token_bytes(32)).decode(),
        Authority.create(folder / "authority"),
    )
    server = Azurite(f"https://{LOOPBACK}:{port}", "keepstep", key, authority)
    identity = _self_signed(folder)
    with authority.certificate.open("a") as trusted:
        trusted.write(identity.certificate.read_text())
    command = [
        *("node", str(install_azurite()), f"--blobHost={LOOPBACK}", f"--blobPort={port}", "--oauth=basic"),
        *(f"--cert={identity.certificate}", f"--key={identity.key}"),
        *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"),
    ]

    def ready() -> bool:
        trust = ssl.create_default_context(cafile=authority.certificate)
        with closing(http.client.HTTPSConnection(LOOPBACK, port, timeout=5, context=trust)) as connection:
            try:
                connection.request("GET", "/")
                return bool(connection.getresponse().status)
            except OSError:
                return False

    with serving(command, folder, ready, {"AZURITE_ACCOUNTS": f"{server.account}:{key}"}, package=NODE):
        yield server
