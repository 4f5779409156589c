"""Reads the files that users supply, and writes outputs safely."""
