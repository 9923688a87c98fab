"""Stable hashes. Stores and model folders keep them, so they may never change."""

import hashlib
import json


def text_hash(text: str) -> bytes:
    """Return the key under which a text is stored: the first 16 bytes of its SHA-256."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()[:16]


def text_fingerprint(text: str) -> int:
    """Return a 64-bit hash, by which a model recognises a text that it cannot give back."""
    return int.from_bytes(text_hash(text)[:8], "big", signed=True)


def version_hash(*parts: object) -> str:
    """Hash JSON-like values into a short name. Order matters, as it does in a prompt."""
    return text_hash(json.dumps(parts, separators=(",", ":"))).hex()[:12]
