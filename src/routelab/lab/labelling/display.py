"""Prepares a prompt for display in the widget or a spreadsheet."""

import re

from routelab.core.wording import both_ends, printable

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def for_reading(text: str, max_chars: int) -> str:
    """Make a text safe to show. A long one keeps both ends, since the question is at one of them."""
    text = both_ends(text, max_chars)
    return _NOT_IN_XML.sub("\ufffd", printable(text.replace("\r\n", "\n")))
