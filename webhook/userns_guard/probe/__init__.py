"""Finds out what the API cannot show, by running a small pod on a real node."""
