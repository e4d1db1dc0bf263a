"""Kueue's real controller and Kubernetes' garbage collector, beside a test's API server."""

import base64
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import yaml

from bench.servers import free_ports, serving
from keepstep_client.local.native.api_server import LOOPBACK
from keepstep_client.local.native.credentials import Authority
from tests.kubectl import Kubectl

API_VERSION = "kueue.x-k8s.io/v1beta2"
NAMESPACE = "kueue-system"


@contextmanager
def kueue(kubectl: Kubectl, folder: Path, manager: Path, config: Path) -> Iterator[None]:
    """`manager` is Kueue's program, and `config` the folder of that name from the same release."""
    (port,) = free_ports(1)
    url = f"https://{LOOPBACK}:{port}"
    authority = Authority.create(folder / "authority")
    identity = authority.issue("kueue", hosts=[LOOPBACK])
    identity.certificate.rename(folder / "tls.crt")
    identity.key.rename(folder / "tls.key")

    kubectl("create", "namespace", NAMESPACE)
    kubectl("create", "secret", "generic", "kueue-webhook-server-cert", "-n", NAMESPACE)
    definitions = [_definition(path, url) for path in (config / "components/crd/bases").glob("*.yaml")]
    kubectl("create", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": definitions})
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    (folder / "kueue.yaml").write_text(yaml.safe_dump(_configuration(folder, port)))

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    kubeconfig = f"--kubeconfig={kubectl.env['KUBECONFIG']}"
    command = [manager.name, kubeconfig, f"--config={folder / 'kueue.yaml'}"]
    with (
        collecting_garbage(kubectl, folder),
        serving(command, folder, listens, {"PATH": str(manager.parent)}),
    ):
        for webhooks in yaml.safe_load_all((config / "components/webhook/manifests.yaml").read_text()):
            kubectl.apply(_pointed_at(webhooks, url, authority))
        yield


def collecting_garbage(kubectl: Kubectl, folder: Path) -> AbstractContextManager:
    command = ["kube-controller-manager", f"--kubeconfig={kubectl.env['KUBECONFIG']}", "--secure-port=0"]
    return serving([*command, "--controllers=garbagecollector", "--leader-elect=false"], folder, lambda: True)


def _configuration(folder: Path, port: int) -> dict:
    """Its defaults, but with nothing listening except the webhooks, on loopback."""
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(folder)},
        "featureGates": {"VisibilityOnDemand": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["pod"]},
    }


def _definition(path: Path, url: str) -> dict:
    """With one version nothing is converted, but Kueue starts only if it finds a conversion webhook."""
    definition = yaml.load(path.read_text(), yaml.CSafeLoader)
    spec = definition["spec"]
    spec["versions"] = [each for each in spec["versions"] if each["storage"]]
    webhook = {"clientConfig": {"url": f"{url}/convert"}, "conversionReviewVersions": ["v1"]}
    spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return definition


def _pointed_at(webhooks: dict, url: str, authority: Authority) -> dict:
    bundle = base64.b64encode(authority.certificate.read_bytes()).decode()
    for webhook in webhooks["webhooks"]:
        webhook["clientConfig"] = {
            "url": url + webhook["clientConfig"]["service"]["path"],
            "caBundle": bundle,
        }
    return webhooks
