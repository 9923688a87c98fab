"""`tune threshold`."""
