"""One file a format. Each has a function for every command that offers it, from that command's records to text."""
