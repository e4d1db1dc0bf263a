"""`keepstep ui` in a real browser: how quick it is, and its picture for the README."""
