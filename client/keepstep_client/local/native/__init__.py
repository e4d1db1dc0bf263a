"""The back end that needs no Docker: real Kubernetes programs in Linux namespaces."""
