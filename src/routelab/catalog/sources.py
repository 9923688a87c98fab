"""Upstream price lists, read into the catalog's units and vocabulary."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeVar

from routelab.core.errors import DataError

Kind = Literal["litellm", "modelsdev-api", "modelsdev-models"]
Fields = dict[str, Any]
T = TypeVar("T")

STDIN = Path("-")
MAX_BYTES = 128 * 2**20
MAX_NUMBER = 10**15

_IDENTIFYING_KEYS: dict[str, Kind] = {
    "litellm_provider": "litellm",
    "models": "modelsdev-api",
    "modalities": "modelsdev-models",
}
_TYPE_NAMES = {bool: "true or false", str: "text", dict: "an object", list: "a list"}

# Each table goes from the catalog's name to the source's.
_LITELLM_PRICES = {
    "input_cost_per_mtok": "input_cost_per_token",
    "output_cost_per_mtok": "output_cost_per_token",
    "cache_read_cost_per_mtok": "cache_read_input_token_cost",
    "cache_write_cost_per_mtok": "cache_creation_input_token_cost",
    "cache_write_1h_cost_per_mtok": "cache_creation_input_token_cost_above_1hr",
}
_LITELLM_LONG_CONTEXT = re.compile(r"\w+_above_([1-9]\d{0,5})k_tokens")
_LITELLM_MODALITIES = {
    "image": ("supports_vision", "supports_image_input"),
    "file": ("supports_pdf_input",),
}
_LITELLM_FLAGS = {
    "audio_input": "supports_audio_input",
    "computer_use": "supports_computer_use",
    "function_calling": "supports_function_calling",
    "parallel_tool_calls": "supports_parallel_function_calling",
    "prompt_caching": "supports_prompt_caching",
    "reasoning": "supports_reasoning",
}
_MODELS_DEV_PRICES = {
    "input_cost_per_mtok": "input",
    "output_cost_per_mtok": "output",
    "cache_read_cost_per_mtok": "cache_read",
    "cache_write_cost_per_mtok": "cache_write",
}
_MODELS_DEV_MODALITIES = {"text": "text", "image": "image", "file": "pdf"}
_MODELS_DEV_FLAGS = {
    "attachment": "attachment",
    "open_weights": "open_weights",
    "reasoning": "reasoning",
    "structured_output": "structured_output",
    "temperature": "temperature",
    "tool_calling": "tool_call",
}
_MODELS_DEV_DATES = ("knowledge", "last_updated", "release_date")


class _Undecodable(Exception):
    """One entry cannot be read. The rest of its file is still used."""


@dataclass
class Source:
    name: str
    kind: Kind
    models: dict[str | None, dict[str, Fields]] = field(default_factory=dict)
    """Catalog fields by the source's provider key (None where it has none) and its model key."""
    undecodable: list[str] = field(default_factory=list)


def read_source(path: Path, kind: Kind | None = None) -> Source:
    name = "standard input" if path == STDIN else str(path)
    entries = _read_object(path, name)
    source = Source(name, kind or _detect_kind(entries, name))
    if source.kind == "litellm":
        entries.pop("sample_spec", None)  # The list's own documentation, in the shape of a model.
    for key in entries:
        try:
            _READERS[source.kind](source, entries, key)
        except _Undecodable as problem:
            _report(source, key, problem)
    return source


def _read_object(path: Path, name: str) -> Fields:
    try:
        if path == STDIN:
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise DataError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    try:
        entries = json.loads(content)
    except json.JSONDecodeError as error:
        raise DataError(f"{name}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError as error:
        raise DataError(f"{name} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise DataError(f"{name} is nested too deeply, or holds too long a number.") from None
    if not isinstance(entries, dict) or not entries:
        raise DataError(f"{name} is not a price list, which is a JSON object with entries.")
    return entries


def _detect_kind(entries: Fields, name: str) -> Kind:
    """Tell a list's kind from its content. Its file name could mislead, and misprice every model."""
    for key, kind in _IDENTIFYING_KEYS.items():
        if any(isinstance(entry, dict) and key in entry for entry in entries.values()):
            return kind
    signs = ", ".join(f'"{key}" ({kind})' for key, kind in _IDENTIFYING_KEYS.items())
    raise DataError(
        f"Cannot tell what kind of source {name} is: no entry has any of {signs}. "
        "List it in the mapping's sources as {path: ..., kind: ...}."
    )


def _report(source: Source, key: str, problem: _Undecodable) -> None:
    source.undecodable.append(f"{source.name}: the entry {json.dumps(key)} {problem}")


def _add(source: Source, provider: str | None, key: str, fields: Fields) -> None:
    if not key.strip() or not key.isprintable():
        raise _Undecodable("has a blank or unprintable name")
    source.models.setdefault(provider, {})[key] = _without_nulls(fields)


def _read_litellm(source: Source, entries: Fields, key: str) -> None:
    entry = _object(entries[key])
    if target := _typed(entry, "alias_of", str):
        original = entries.get(target)
        entry = original | entry if isinstance(original, dict) else entry
    provider = _typed(entry, "litellm_provider", str)
    if not provider or (_typed(entry, "mode", str) or "chat") != "chat":
        return
    beside_text = [
        modality
        for modality, flags in _LITELLM_MODALITIES.items()
        if any(_typed(entry, flag, bool) for flag in flags)
    ]
    fields: Fields = {
        **_litellm_prices(entry),
        "long_context": _litellm_long_context(entry) or None,
        # The list names only some modalities, so their absence does not mean text alone.
        "input_modalities": ["text", *beside_text] if beside_text else None,
        "max_input_tokens": _limit(entry, "max_input_tokens"),
        "max_output_tokens": _limit(entry, "max_output_tokens"),
        "metadata": _flags(entry, _LITELLM_FLAGS) or None,
    }
    _add(source, provider, key, fields)


def _litellm_long_context(entry: Fields) -> list[Fields]:
    sizes = {int(found[1]) for key in entry if (found := _LITELLM_LONG_CONTEXT.fullmatch(key))}
    return _price_steps(
        {size * 1000: _litellm_prices(entry, f"_above_{size}k_tokens") for size in sizes}
    )


def _litellm_prices(entry: Fields, suffix: str = "") -> Fields:
    return {ours: _price(entry, key + suffix, per=10**6) for ours, key in _LITELLM_PRICES.items()}


def _models_dev_prices(cost: Fields) -> Fields:
    return {ours: _price(cost, key) for ours, key in _MODELS_DEV_PRICES.items()}


def _models_dev_long_context(cost: Fields) -> list[Fields]:
    """`tiers` gives each step's real size, so it comes before the older `context_over_200k`."""
    by_size = {}
    for prices in map(_object, _typed(cost, "tiers", list) or []):
        tier = _typed(prices, "tier", dict) or {}
        if tier.get("type", "context") == "context" and (size := _limit(tier, "size")):
            by_size[size] = prices
    by_size = by_size or {200_000: _typed(cost, "context_over_200k", dict) or {}}
    return _price_steps({size: _models_dev_prices(prices) for size, prices in by_size.items()})


def _price_steps(prices_by_size: dict[int, Fields]) -> list[Fields]:
    stated = {size: _without_nulls(prices) for size, prices in sorted(prices_by_size.items())}
    return [{"above_tokens": size} | prices for size, prices in stated.items() if prices]


def _read_models_dev_provider(source: Source, entries: Fields, provider: str) -> None:
    for key, entry in (_typed(_object(entries[provider]), "models", dict) or {}).items():
        try:
            cost = _typed(_object(entry), "cost", dict) or {}
            prices = _models_dev_prices(cost)
            steps = {"long_context": _models_dev_long_context(cost) or None}
            _add(source, provider, key, prices | steps | _models_dev_capabilities(entry))
        except _Undecodable as problem:
            _report(source, f"{provider}/{key}", problem)


def _read_models_dev_model(source: Source, entries: Fields, key: str) -> None:
    _add(source, None, key, _models_dev_capabilities(_object(entries[key])))


_READERS: dict[Kind, Callable[[Source, Fields, str], None]] = {
    "litellm": _read_litellm,
    "modelsdev-api": _read_models_dev_provider,
    "modelsdev-models": _read_models_dev_model,
}


def _models_dev_capabilities(entry: Fields) -> Fields:
    accepted = _typed(_typed(entry, "modalities", dict) or {}, "input", list) or []
    modalities = [ours for ours, theirs in _MODELS_DEV_MODALITIES.items() if theirs in accepted]
    limits = _typed(entry, "limit", dict) or {}
    dates = {key: date for key in _MODELS_DEV_DATES if (date := _typed(entry, key, str))}
    if not all(date.isprintable() for date in dates.values()):
        raise _Undecodable("has an unprintable date")
    return {
        "input_modalities": modalities or None,
        # The context window has to hold the answer too, so an input limit is the tighter one.
        "max_input_tokens": _limit(limits, "input") or _limit(limits, "context"),
        "max_output_tokens": _limit(limits, "output"),
        "metadata": _flags(entry, _MODELS_DEV_FLAGS) | dates or None,
    }


def _object(entry: Any) -> Fields:
    if not isinstance(entry, dict):
        raise _Undecodable("is not an object")
    return entry


def _typed(entry: Fields, key: str, expected: type[T]) -> T | None:
    value = entry.get(key)
    if value is None or isinstance(value, expected):
        return value
    raise _Undecodable(f'has a "{key}" that is not {_TYPE_NAMES[expected]}')


def _number(value: Any, key: str) -> float | None:
    if value is None:
        return None
    if type(value) not in (int, float) or not abs(value) < MAX_NUMBER:
        raise _Undecodable(f'has a "{key}" that is not a number below {MAX_NUMBER:.0e}')
    return float(value)


def _price(entry: Fields, key: str, per: int = 1) -> float | None:
    price = _number(entry.get(key), key)
    if price is None or price < 0:  # Aggregators write -1 for a price that varies.
        return None
    # Decimal, because in binary 3.3e-06 times a million is not 3.3.
    return round(float(Decimal(repr(abs(price))) * per), 10)


def _limit(entry: Fields, key: str) -> int | None:
    value = entry.get(key)
    if isinstance(value, str) and value.replace(".", "", 1).isdecimal():
        value = float(value)
    tokens = _number(value, key)
    return int(tokens) if tokens is not None and tokens > 0 and tokens.is_integer() else None


def _flags(entry: Fields, names: dict[str, str]) -> Fields:
    return _without_nulls({ours: _typed(entry, theirs, bool) for ours, theirs in names.items()})


def _without_nulls(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}
