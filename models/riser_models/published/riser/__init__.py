"""RISER, which classifies RNA by a window of signal from the start of the transcript."""
