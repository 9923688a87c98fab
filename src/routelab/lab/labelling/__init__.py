"""The labelling queue, which is filled in through a widget or a spreadsheet."""
