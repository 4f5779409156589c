"""Puts policies in force on runs: at a user's request, on a schedule, and after a restart."""
