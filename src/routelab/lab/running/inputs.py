"""Stored items as a config's classifiers would get them in a gateway."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from routelab.config.loader import Config
from routelab.routing.decision import RefusedError
from routelab.routing.guardrails import Guardrails
from routelab.store.runs import StoredItem


def as_classified(config: Config, items: Iterable[StoredItem]) -> Iterator[StoredItem]:
    """Apply the pre-guardrails, and leave out the requests that they block."""
    guardrails = Guardrails(config.settings.guardrails.pre, {})
    for item in items:
        with suppress(RefusedError):
            request = guardrails.apply(item.request, None)[0] if guardrails else None
            yield item if request is None else replace(item, request=request)
