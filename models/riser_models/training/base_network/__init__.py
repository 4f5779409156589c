"""Trains the streaming network that gives base probabilities, and exports it."""
