"""A two-node Kubernetes cluster on this machine, with Keepstep installed."""

from keepstep_client.local.lifecycle import down, environment, is_up, up

__all__ = ["down", "environment", "is_up", "up"]
