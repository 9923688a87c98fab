"""Keeping keys out of a report, even when a notebook prints one."""

import json
import os
import re
from collections.abc import Callable

from routelab.store.database import Store

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|WEBHOOK", re.IGNORECASE)
_SHORTEST_SECRET = 16
"""A shorter value may be an ordinary word, and blanking it everywhere would give it away."""


def redactor(store: Store) -> Callable[[str], str]:
    """A function for plain text or JSON."""
    hidden = {
        value: "***"
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    }
    if store.path is None:
        hidden[store.location] = store.name
    hidden |= {json.dumps(secret)[1:-1]: shown for secret, shown in hidden.items()}

    def redact(text: str) -> str:
        for secret in sorted(hidden, key=len, reverse=True):
            text = text.replace(secret, hidden[secret])
        return text

    return redact
