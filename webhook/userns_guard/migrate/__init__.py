"""Moves workloads into user namespaces in waves, and back. All of its state is on the workloads themselves."""
