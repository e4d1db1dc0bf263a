"""A two-node Kubernetes cluster on this machine, with Keepstep installed."""
