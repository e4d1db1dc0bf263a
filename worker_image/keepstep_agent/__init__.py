"""The agent: a sidecar that moves checkpoints between its pod and the store, and serves metrics."""
