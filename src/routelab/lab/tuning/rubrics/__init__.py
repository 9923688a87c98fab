"""`tune rubric`."""
