"""The labelling queue, and its ways to a person: a widget and a spreadsheet."""
