"""The cluster's one writer: certificates, node labels and the periodic audit. Admission never waits for it."""
