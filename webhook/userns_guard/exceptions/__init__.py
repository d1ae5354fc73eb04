"""The register of exceptions, drafts of new ones, and edits to a namespace's annotation. The format is in `policy`."""
