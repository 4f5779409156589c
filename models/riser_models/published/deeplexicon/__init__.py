"""DeePlexiCon, which calls a barcode from an image made of the adapter's signal."""
