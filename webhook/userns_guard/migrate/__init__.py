"""Moves workloads into user namespaces in waves, and back. All state is kept on the workloads themselves.

`plan`, `apply`, `verify`, `rollback` and `status` are the commands. The other modules are what they share.
"""
