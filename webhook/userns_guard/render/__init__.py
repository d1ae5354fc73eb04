"""One file a format. Each has `check`, `report` or both, which turn that command's records into text."""
