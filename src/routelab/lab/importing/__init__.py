"""Files in, as records; and the same columns out again."""
