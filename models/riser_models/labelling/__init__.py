"""Labels reads from a BAM: with the class of the gene that they align to, or with their barcode."""
