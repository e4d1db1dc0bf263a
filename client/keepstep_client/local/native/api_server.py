"""Command lines for etcd and kube-apiserver. Neither answers a caller without credentials."""

from dataclasses import dataclass
from pathlib import Path

from keepstep_client.local.native.credentials import Authority, signing_key

LOOPBACK = "127.0.0.1"
_SERVICE_NETWORK = "10.96.0.0/16"
_IN_CLUSTER_NAMES = ("10.96.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc")


@dataclass(frozen=True)
class ApiServer:
    url: str
    authority: Authority
    etcd_command: list[str]
    command: list[str]


def configure(folder: Path, address: str, port: int, etcd_ports: tuple[int, int]) -> ApiServer:
    """Writes the credentials under `folder`, where etcd will also keep its data."""
    authority = Authority.create(folder / "credentials" / "kubernetes")
    serving = authority.issue("kube-apiserver", hosts=(address, LOOPBACK, *_IN_CLUSTER_NAMES))
    to_kubelet = authority.issue("kubelet-client", group="system:masters")
    tokens = signing_key(folder / "credentials" / "service-accounts.key")
    # etcd admits whoever its authority signed, so it must not share the one that signs for the nodes.
    etcd_authority = Authority.create(folder / "credentials" / "etcd")
    etcd = etcd_authority.issue("etcd", hosts=(LOOPBACK,))
    clients, peers = (f"https://{LOOPBACK}:{port}" for port in etcd_ports)
    etcd_tls = (
        f"cert-file={etcd.certificate}",
        f"key-file={etcd.key}",
        f"trusted-ca-file={etcd_authority.certificate}",
        "client-cert-auth",
    )
    etcd_command = [
        "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--logger=zap",
        # The data is thrown away with the cluster, and an image build can stall fsync for seconds.
        "--unsafe-no-fsync",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in etcd_tls),
    ]
    command = [
        "kube-apiserver",
        f"--bind-address={address}",
        f"--advertise-address={address}",
        f"--secure-port={port}",
        f"--tls-cert-file={serving.certificate}",
        f"--tls-private-key-file={serving.key}",
        f"--client-ca-file={authority.certificate}",
        "--anonymous-auth=false",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        f"--etcd-servers={clients}",
        f"--etcd-cafile={etcd_authority.certificate}",
        f"--etcd-certfile={etcd.certificate}",
        f"--etcd-keyfile={etcd.key}",
        f"--kubelet-certificate-authority={authority.certificate}",
        f"--kubelet-client-certificate={to_kubelet.certificate}",
        f"--kubelet-client-key={to_kubelet.key}",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={tokens}",
        f"--service-account-signing-key-file={tokens}",
        f"--service-cluster-ip-range={_SERVICE_NETWORK}",
    ]
    return ApiServer(f"https://{address}:{port}", authority, etcd_command, command)
