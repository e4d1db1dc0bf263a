"""kubectl and helm, pointed at one cluster and kept out of the user's home folder."""

import os
from pathlib import Path

from keepstep_client.local import programs


def kubeconfig(folder: Path) -> Path:
    return folder / "kubeconfig"


def environment(folder: Path) -> dict[str, str]:
    """The variables with which both reach the cluster that keeps its files in `folder`."""
    clients = str(programs.CLIENTS.folder / "bin")
    others = (entry for entry in os.environ.get("PATH", os.defpath).split(os.pathsep) if entry != clients)
    return {
        "KUBECONFIG": str(kubeconfig(folder)),
        "PATH": os.pathsep.join((clients, *others)),
        "KUBECACHEDIR": str(folder / "kubectl"),
        **{f"HELM_{kind}_HOME": str(folder / "helm" / kind.lower()) for kind in ("CACHE", "CONFIG", "DATA")},
    }
