"""One file for each output format of `check`, `report` and `exceptions list`."""
