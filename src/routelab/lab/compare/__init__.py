"""`compare`: which classifier is right most often."""
