"""The operator: decides which pods exist and which attempt they run, and keeps status true."""
