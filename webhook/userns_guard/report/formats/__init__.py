"""One file for each output format of `check` and `report`, and the wording and tables that they share."""
