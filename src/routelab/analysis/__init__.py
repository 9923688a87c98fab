"""From the store to results that explain themselves: a table, a figure and a conclusion."""
