"""Reads a cluster, from files, a snapshot or the API server, into one record: `source.ClusterState`."""
