"""Trains our own models and writes them as bundles. Needs the `train` extra."""
