"""Manifests, snapshots or the live API, turned into one Cluster view and a list of workloads."""
