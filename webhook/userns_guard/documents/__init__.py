"""Reads YAML and JSON as people save them and as kubectl understands them, with a line for every error."""
