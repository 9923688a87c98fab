"""`train`, `predict` and `promote`: a local model from the store."""
