"""`tune routes`."""
