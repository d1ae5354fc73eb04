"""`migrate edit`: writes a wave into the repository that it is deployed from, and proves each edit by rendering."""
