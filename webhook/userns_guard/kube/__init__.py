"""Access to the API server. Only `client` imports `kubernetes`, which is slow, so offline commands must avoid it."""
