"""Policies as values: their rules, edits, files and storage, and how they are compiled for a run."""
