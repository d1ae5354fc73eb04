"""The API server: the only importer of `kubernetes`, which is slow to import, so offline commands stay clear."""
