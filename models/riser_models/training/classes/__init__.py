"""Trains the streaming model of RNA classes. `train.train_classes` is the entry point."""
