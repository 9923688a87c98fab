"""Items, verdicts, labels and paid calls, in SQL."""
