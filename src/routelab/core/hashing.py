"""Stable hashes. Stores and model folders keep them, so they may never change."""

import hashlib
import json


def text_hash(text: str) -> bytes:
    """Return the key under which a text is stored: the first 16 bytes of its SHA-256."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()[:16]


def version_hash(*parts: object) -> str:
    """Hash JSON-like values into a short name. Order matters, as it does in a prompt."""
    return text_hash(json.dumps(parts, separators=(",", ":"))).hex()[:12]
