"""Small typed records that every other package shares."""
