"""Other routers' configs, translated into the native format on load."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Translation:
    text: str
    """Native YAML, with `${VARIABLES}` left as they were written."""
    left_out: list[str]
    """What could not be carried over, each with its place and the reason."""


def translate(text: str, path: Path) -> Translation | None:
    """None if the text is native."""
    return None
