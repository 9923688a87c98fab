"""Finds the protections that a reloaded config would drop, such as keys and budgets.

A YAML file that was cut short, by a full disk or a broken copy, is often still a valid config.
"""

import json
import multiprocessing
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from routelab.config.document import MAX_BYTES, parse_document
from routelab.config.loader import Config
from routelab.config.problems import validate
from routelab.config.routers import Budget
from routelab.config.schema import Settings
from routelab.core.errors import ConfigError

_ACTIONS = ("alert", "downgrade", "block")


class Loss(NamedTuple):
    section: str
    description: str


class WeakerConfigError(ConfigError):
    def __init__(self, name: str, losses: list[Loss]) -> None:
        super().__init__(
            f"{name} may have been cut short: {'; '.join(loss.description for loss in losses)}. "
            "If the file is as you meant it, POST /admin/reload/force or restart the gateway."
        )
        self.sections = sorted({loss.section for loss in losses})


class AcceptedConfig:
    """The text of the last accepted config. It may hold keys, so workers share it in memory."""

    def __init__(self, shared: bool = False) -> None:
        self._text, self._prices = _memory(shared), _memory(shared)

    def read(self) -> str:
        return bytes(self._text.value).decode()

    def prices(self) -> dict[str, list[str]]:
        """Return the names of its models' prices, some of which come from a catalog file."""
        prices: dict[str, list[str]] = json.loads(self._prices.value)
        return prices

    def write(self, config: Config) -> None:
        self._prices.value = json.dumps(_price_names(config)).encode()
        self._text.value = config.text.encode()


def _memory(shared: bool) -> Any:
    if shared:
        return multiprocessing.get_context("spawn").Array("c", MAX_BYTES + 1)
    return SimpleNamespace(value=b"")


class _Version(NamedTuple):
    text: str
    written: dict[str, Any]
    settings: Settings

    def empties(self, section: str, key: str | None = None) -> bool:
        """Say whether the config has `[]` or `{}` there, which truncation cannot produce."""
        value = self.written.get(section)
        return ((value or {}).get(key) if key else value) in ([], {})


def require_no_weaker(accepted: AcceptedConfig, config: Config, name: str) -> None:
    """Raises WeakerConfigError if the new config lacks a protection that the accepted one has."""
    if not (old_text := accepted.read()):
        return
    losses = list(_prices(accepted.prices(), config))
    if old_text != config.text:
        old, new = _read(old_text, name), _read(config.text, name)
        for find in (_keys, _budgets, _guardrails, _storage):
            losses += find(old, new)
        if old_text.startswith(new.text) and _stops_inside_a_line(old_text, len(new.text)):
            losses.append(Loss("file", "it stops in the middle of a line of the config in use"))
    if losses:
        raise WeakerConfigError(name, losses)


def _price_names(config: Config) -> dict[str, list[str]]:
    """Name the prices of each model that a provider lists, or that the config itself prices."""
    settings = config.settings
    in_use = {(row.provider, row.model) for row in settings.model_catalog}
    in_use |= {(name, model) for name, host in settings.providers.items() for model in host.models}
    names: dict[str, list[str]] = {}
    for provider, model in sorted(in_use):
        row = config.catalog.get((provider, model))
        steps = [row, *row.long_context] if row else []
        names[f"{provider}/{model}"] = [
            key + (f" in long_context step {step}" if step else "")
            for step, prices in enumerate(steps)
            for key in prices.model_dump(exclude_none=True)
            if key.endswith("_cost_per_mtok")
        ]
    return names


def _prices(before: dict[str, list[str]], config: Config) -> Iterator[Loss]:
    """A budget cannot count what a model costs without them. A changed price is no loss."""
    for model, now in _price_names(config).items():
        if lost := [price for price in before.get(model, ()) if price not in now]:
            yield Loss("model_catalog", f'the model "{model}" has no {lost[0]}')


def _read(text: str, name: str) -> _Version:
    document = parse_document(text, name)
    return _Version(text, document.value, validate(Settings, document))


def _stops_inside_a_line(text: str, end: int) -> bool:
    return text[end - 1] not in "\r\n" and text[end] not in "\r\n"


def _keys(old: _Version, new: _Version) -> Iterator[Loss]:
    """Removing one key of several is no loss: a key that is revoked must stop working at once."""
    before, after = old.settings.server.client_keys, new.settings.server.client_keys
    if before and not after and not new.empties("server", "client_keys"):
        yield Loss("client_keys", "it has no client keys")
    for client, key in after.items():
        if _is_truncated_key(key, list(before.values()), old, new):
            yield Loss("client_keys", f'the key of the client "{client}" is incomplete')
    was, now = old.settings.admin, new.settings.admin
    if was.key and not now.key:
        yield Loss("admin", "it has no admin key")
    if now.key and _is_truncated_key(now.key, [was.key or ""], old, new):
        yield Loss("admin", "the admin key is incomplete")
    if was.forward_auth_header and "forward_auth_header" not in now.model_fields_set:
        yield Loss("admin", "it has no admin.forward_auth_header")


def _is_truncated_key(key: str, known: list[str], old: _Version, new: _Version) -> bool:
    if key in known:
        return False
    return (
        any(whole.startswith(key) for whole in known)
        or key.startswith("${")
        or (new.text.endswith(key) and old.text.endswith("\n"))
    )


def _budgets(old: _Version, new: _Version) -> Iterator[Loss]:
    """A changed limit and `enabled: false` are written on purpose, so they are no loss."""
    if new.empties("budgets"):
        return
    unmatched = sorted(new.settings.budgets, key=_strength)
    for budget in sorted(old.settings.budgets, key=_strength, reverse=True):
        successors = [
            other
            for other in unmatched
            if _scope(other) == _scope(budget) and _strength(other) >= _strength(budget)
        ]
        if successors:
            unmatched.remove(successors[0])
        elif budget.enabled:
            name = f'"{budget.name}"' if budget.name else f"of {budget.limit:g} a {budget.period}"
            yield Loss("budgets", f"the {budget.action} budget {name} is missing or weaker")


def _scope(budget: Budget) -> tuple[str | None, ...]:
    return budget.dimension, budget.value, budget.metric


def _strength(budget: Budget) -> int:
    return _ACTIONS.index(budget.action)


def _guardrails(old: _Version, new: _Version) -> Iterator[Loss]:
    if new.empties("guardrails", "pre"):
        return
    after = {guardrail.name: guardrail for guardrail in new.settings.guardrails.pre}
    for guardrail in old.settings.guardrails.pre:
        if guardrail.name not in after:
            yield Loss("guardrails", f'the guardrail "{guardrail.name}" is missing')
            continue
        was = guardrail.config.model_dump(exclude_defaults=True)
        now = after[guardrail.name].config.model_dump(exclude_unset=True)
        if any(option not in now or _is_start_of(now[option], was[option]) for option in was):
            yield Loss("guardrails", f'the guardrail "{guardrail.name}" is incomplete')


def _is_start_of(part: Any, whole: Any) -> bool:
    return isinstance(whole, str | list) and part != whole and whole[: len(part)] == part


def _storage(old: _Version, new: _Version) -> Iterator[Loss]:
    """Without these, prompts would go unrecorded, or be kept for good."""
    for option in ("capture_content", "content_ttl"):
        is_written = (new.written.get("storage") or {}).get(option) is not None
        if getattr(old.settings.storage, option) and not is_written:
            yield Loss("storage", f"it has no storage.{option}")
