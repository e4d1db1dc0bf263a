"""How fast, and at what cost, the operator creates and resizes jobs on a real API server without nodes."""
