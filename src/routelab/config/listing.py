"""A catalog file as `catalog convert` lays it out, read without the slow YAML parser."""

import json
import re

from routelab.config.document import Document, parse_document

_HEAD = re.compile(r"(?:#.*\n)*model_catalog:\n")
_ROW = "  - "


def parse_listing(text: str, name: str) -> Document:
    """Any other layout, and a file with a variable in it, is read as YAML."""
    head = _HEAD.match(text)
    lines = text[head.end() :].rstrip("\n").split("\n") if head else []
    if not head or "${" in text or not all(line.startswith(_ROW + "{") for line in lines):
        return parse_document(text, name)
    try:
        rows = [json.loads(line.removeprefix(_ROW)) for line in lines]
    except (ValueError, RecursionError):
        return parse_document(text, name)
    first = head[0].count("\n") + 1
    document = Document(name, {"model_catalog": rows})
    document.lines.update({("model_catalog", n): first + n for n in range(len(rows))})
    return document
