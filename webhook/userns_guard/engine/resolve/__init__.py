"""Follows a pod to its volumes and nodes, and says what each of them can do."""
