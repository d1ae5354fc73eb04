"""The controller: certificates, node labels and probes, falling back, and the audit. Admission never waits for it."""
