"""Arbiter's SQLite store."""
