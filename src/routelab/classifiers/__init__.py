"""One module for each classifier type, and the stack that merges their answers."""
