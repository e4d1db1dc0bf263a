"""The `keepstep` command and the local cluster."""
