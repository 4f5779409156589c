"""Runs models on chunks of signal and turns their probabilities into calls. Needs no torch."""
