"""The record of a run: a row for each read, the policies, the events, and the intents to eject."""
