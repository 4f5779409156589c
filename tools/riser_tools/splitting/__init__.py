"""`riser split`: copies the records of FASTQ, BAM or POD5 files to a file for each barcode or class."""
