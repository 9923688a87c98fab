"""`tune`: config changes, chosen on evidence."""
