"""What runs on the control plane: etcd, the API server, the controllers, the scheduler and DNS."""

from pathlib import Path

from keepstep_client.local import cache
from keepstep_client.local.native.api_server import ApiServer
from keepstep_client.local.native.supervisor import Step, once, service, until
from keepstep_client.local.native.topology import CONTROL_PLANE, log

_COREFILE = """\
.:53 {{
    bind {address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} keepstep
    }}
}}
"""


def steps(server: ApiServer) -> list[Step]:
    """Writes the components' configuration. When the last step is done, the API server is ready."""
    folder = cache.cluster_folder() / "control-plane"

    def kubeconfig(user: str, group: str | None = None) -> Path:
        identity = server.authority.issue(user, group=group)
        return server.authority.kubeconfig(folder / f"{identity.key.stem}.kubeconfig", server.url, identity)

    kubectl = ("kubectl", f"--kubeconfig={kubeconfig('installer', 'system:masters')}")
    corefile = _COREFILE.format(address=CONTROL_PLANE, kubeconfig=f'"{kubeconfig("coredns")}"')
    alone = ("--leader-elect=false", "--secure-port=0")
    dns_reads = "--resource=namespaces,services,endpoints,endpointslices.discovery.k8s.io"
    return [
        service(log("etcd"), *server.etcd_command),
        service(log("kube-apiserver"), *server.command),
        until(*kubectl, "get", "--raw=/readyz"),
        service(
            log("kube-controller-manager"),
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig('system:kube-controller-manager')}",
            "--use-service-account-credentials",
            "--pvclaimbinder-sync-period=2s",  # or a claim made just after its volume waits 15 s
            f"--root-ca-file={server.authority.certificate}",
            f"--flex-volume-plugin-dir={folder / 'volume-plugins'}",
            *alone,
        ),
        service(
            log("kube-scheduler"),
            "kube-scheduler",
            f"--kubeconfig={kubeconfig('system:kube-scheduler')}",
            *alone,
        ),
        once(*kubectl, "create", "clusterrole", "coredns", "--verb=list,watch", dns_reads),
        once(*kubectl, "create", "clusterrolebinding", "coredns", "--clusterrole=coredns", "--user=coredns"),
        service(log("coredns"), "coredns", "-conf", cache.write(folder / "Corefile", corefile)),
    ]
