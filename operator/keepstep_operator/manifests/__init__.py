"""Builds the objects that a job owns, without a cluster."""
