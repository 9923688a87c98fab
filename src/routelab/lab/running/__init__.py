"""Sending stored items through configured classifiers."""
