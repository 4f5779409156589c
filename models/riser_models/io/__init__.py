"""Reading the files that users supply, and writing outputs safely."""
