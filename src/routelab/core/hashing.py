"""Stable hashes. Stores and model folders keep them, so they may never change."""

import hashlib
import json


def text_hash(text: str) -> bytes:
    """The key under which a text is stored: the first 16 bytes of its SHA-256."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()[:16]


def version_hash(*parts: object) -> str:
    """A short name for a JSON-like description. Order counts, as it does to a model."""
    return text_hash(json.dumps(parts, separators=(",", ":"))).hex()[:12]
