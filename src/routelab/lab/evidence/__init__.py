"""Verdicts, labels and their weights, read from the store in one way."""
