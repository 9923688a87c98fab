"""Other routers' configs, translated into the native format on load."""

import re
from dataclasses import dataclass
from pathlib import Path

# No YAML document has such a line at its left margin.
_TOML_LINE = re.compile(r"\n(?:schema_version *=|\[(?:routes|targets|llm_clients)[.\]])")
_SEMANTIC_KEY = re.compile(r"(?:signals|decisions|recipes|global|defaults|backend_refs)[\"' ]*:")


@dataclass(frozen=True)
class Translation:
    text: str
    """Native YAML, with `${VARIABLES}` left as they were written."""
    left_out: list[str]
    """What could not be carried over, each with its place and the reason."""
    lost_rules: str | None = None
    """A sentence on how many rules are among that, if any are."""


def translate(text: str, path: Path) -> Translation | None:
    """Translate another router's config. Return None, quickly, if the text is native."""
    if path.suffix.lower() == ".toml" or _TOML_LINE.search(f"\n{text}"):
        from routelab.config.dialects.switchyard import translate_switchyard

        return Translation(*translate_switchyard(text, path))
    if _SEMANTIC_KEY.search(text):
        from routelab.config.dialects.semantic import translate_semantic

        if translated := translate_semantic(text, path):
            return Translation(*translated)
    return None
