"""A run in its store. It knows nothing of pods, so the `keepstep` command uses it too."""
