"""`controller --fall-back`: what injection breaks is put back on host users. docs/fallback.md tells how."""
