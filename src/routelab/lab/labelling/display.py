"""A prompt as a person gets to read it."""

import re

from routelab.core.wording import printable

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def for_reading(text: str, most_chars: int) -> str:
    """A long text keeps both ends, since the question is at one or the other."""
    if (left_out := len(text) - most_chars) > 0:
        half = most_chars // 2
        text = f"{text[:half]}\n[… {left_out:,} characters left out …]\n{text[-half:]}"
    return _NOT_IN_XML.sub("\ufffd", printable(text.replace("\r\n", "\n")))
