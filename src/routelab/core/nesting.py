"""The limit on nested JSON. Near Python's own limit, even printing a value raises RecursionError."""

from typing import Any

import orjson

MAX_NESTING = 250
TOO_DEEP = f"nested too deeply: the limit is {MAX_NESTING} levels"


def is_too_deep(value: Any) -> bool:
    """Tell whether objects and lists are nested more than MAX_NESTING levels deep."""
    try:
        # orjson stops at 254 levels, and gets there many times faster than the walk below.
        orjson.dumps([[[[value]]]])
    except orjson.JSONEncodeError:  # Also for half an emoji or a huge number, which are allowed.
        level = [value]
        for _ in range(MAX_NESTING + 1):
            containers = {id(part): part for part in level if isinstance(part, dict | list | tuple)}
            if not containers:
                return False
            level = [
                child
                for part in containers.values()
                for child in (part.values() if isinstance(part, dict) else part)
            ]
        return True
    return False
