"""Runs a job over a whole run's files: on several cores, and so that it can resume after an interruption."""
