"""Arbiter-format YAML, read into validated objects."""
