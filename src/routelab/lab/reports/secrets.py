"""Keeping keys out of a report, even when a notebook prints one."""

from routelab.core.redaction import (
    SHORTEST_GUESSED_SECRET,
    Redactor,
    secrets_in_environment,
    secrets_in_url,
)
from routelab.store.database import Store


def redactor(store: Store) -> Redactor:
    in_url = [
        secret
        for secret in secrets_in_url(store.location)
        if len(secret) >= SHORTEST_GUESSED_SECRET
    ]
    return Redactor([*secrets_in_environment(), *in_url], mark="***")
