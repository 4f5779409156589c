"""Trains the streaming barcode model. `train.train_barcodes` is the entry point."""
