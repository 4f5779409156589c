"""For `riser evaluate`, `validate` and `train`: labels from a run's basecalls, and how models scored."""
