"""Moves workloads into user namespaces in waves, and back. All state is kept on the workloads themselves.

`plan`, `edit`, `apply`, `verify`, `status`, `rollback` and `retry` are the commands. They share the other modules.
"""
