"""Where holds are kept. The record itself is model/hold.py, as the engine reads it."""
