"""Shows how models scored on labelled reads, for `riser evaluate` and `riser train`."""
