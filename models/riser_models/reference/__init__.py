"""From the names and files that users give to the sequences to match."""
