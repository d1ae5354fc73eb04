"""Judges many workloads at once, for `check`, `report` and the servers. There is no I/O and no clock here."""
