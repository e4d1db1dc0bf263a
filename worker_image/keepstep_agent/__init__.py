"""The agent: a sidecar that moves checkpoints between its pod and S3, and serves metrics."""
