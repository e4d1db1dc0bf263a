"""The variables by which PyTorch and JAX find their peers, in those frameworks' own names."""

from __future__ import annotations

from keepstep.protocol import names


def group_variables(framework: str | None, leader: str, rank: int, pods: int) -> dict[str, str]:
    """They may change with each attempt. `leader` is a host and a port."""
    host, _, port = leader.rpartition(":")
    if framework == names.PYTORCH:
        return {
            # For `python train.py`. torchrun replaces them for its children, and reads those with PET_.
            "MASTER_ADDR": host.strip("[]"),
            "MASTER_PORT": port,
            "RANK": str(rank),
            "WORLD_SIZE": str(pods),
            "NODE_RANK": str(rank),
            "PET_MASTER_ADDR": host,
            "PET_MASTER_PORT": port,
            "PET_NODE_RANK": str(rank),
            "PET_NNODES": str(pods),
        }
    if framework == names.JAX:
        return {
            "JAX_COORDINATOR_ADDRESS": leader,
            # Scripts for Kubeflow pass these two to `initialize`.
            "JAX_PROCESS_ID": str(rank),
            "JAX_NUM_PROCESSES": str(pods),
            # JAX itself takes a rank only from a scheduler that it knows. It knows Open MPI by the first.
            "OMPI_MCA_orte_hnp_uri": f"0.0;tcp://{leader}",
            "OMPI_COMM_WORLD_RANK": str(rank),
            "OMPI_COMM_WORLD_SIZE": str(pods),
            "OMPI_COMM_WORLD_LOCAL_RANK": "0",
        }
    return {}


def default_variables(framework: str | None, gpus: int) -> dict[str, str]:
    """They hold for all attempts, and give way to the user's own."""
    if framework == names.PYTORCH:
        return {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "PET_NPROC_PER_NODE": str(gpus or 1)}
    if framework == names.JAX and gpus:
        # Or the process would take only the GPU of its local rank.
        return {"JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(gpus)))}
    return {}
