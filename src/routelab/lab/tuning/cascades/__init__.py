"""`tune cascade`."""
