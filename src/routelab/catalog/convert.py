"""Converts price lists, by a mapping, into a file for `model_catalog_file`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from routelab.catalog.coverage import Coverage, measure_coverage
from routelab.catalog.mapping import MappingFile, declared_models, read_mapping
from routelab.catalog.rendering import render_catalog
from routelab.catalog.sources import Source, read_source
from routelab.config.schema import CatalogRow
from routelab.core.errors import DataError, suggest
from routelab.core.files import replacing
from routelab.core.locations import StrPath, user_path
from routelab.core.wording import count, listing

_PROVIDER_KEYS = {"litellm": "litellm_provider", "modelsdev-api": "models_dev_provider"}
_MOST_HINTS = 20


@dataclass(frozen=True)
class Conversion:
    rows: list[CatalogRow] = field(repr=False)
    undecodable: list[str]
    """Source entries that could not be read."""
    skipped: list[str]
    """Providers, or parts of them, that the mapping and the config leave without rows."""
    coverage: Coverage | None
    """None without a config, which is what declares models."""
    notes: list[str]
    """Probable mistakes, which never fail a conversion."""
    out: Path | None = None
    """The file that was written, if one was."""

    @property
    def failures(self) -> list[str]:
        """What a strict conversion refuses."""
        found = []
        if self.undecodable:
            found.append(
                count(
                    len(self.undecodable), "undecodable source entry", "undecodable source entries"
                )
            )
        # With coverage to go by, a skip matters only where it costs a declared model its row.
        if self.coverage is None and self.skipped:
            found.append(count(len(self.skipped), "skip"))
        if self.coverage and (missed := self.coverage.unexpected):
            names = listing(f"{provider}/{model}" for provider, model in missed)
            found.append(
                f"{count(len(missed), 'declared model')} with no row and not under manual ({names})"
            )
        return found

    def to_dict(self) -> dict[str, Any]:
        return {
            "out": str(self.out) if self.out else None,
            "rows": len(self.rows),
            "undecodable": self.undecodable,
            "skipped": self.skipped,
            "notes": self.notes,
            "failures": self.failures,
            "coverage": self.coverage.to_dict() if self.coverage else None,
        }


class StrictError(DataError):
    """A strict conversion found a problem, and wrote nothing."""

    def __init__(self, conversion: Conversion) -> None:
        super().__init__(f"No catalog was written, because of {'; '.join(conversion.failures)}.")
        self.conversion = conversion


def convert_catalog(
    mapping: StrPath,
    out: StrPath | None,
    *,
    config: StrPath | None = None,
    sources: Sequence[StrPath] = (),
    strict: bool = False,
) -> Conversion:
    """Replace `out` with the catalog that `mapping` describes. On any error it stays as it was.

    `config` limits the catalog to its providers, and gives the coverage of its models. `sources`
    are the price lists of a mapping that lists none. With `out=None` nothing is written.
    """
    target = None if out is None else user_path(out)
    if target:
        refuse_overwrite(target, input_files(mapping, config, sources))
    plan, files = read_mapping(user_path(mapping), _names(sources))
    declared = None if config is None else declared_models(user_path(config))
    loaded = {name: read_source(path, kind) for name, (path, kind) in files.items()}
    conversion = _convert(plan, loaded, declared)
    if strict and conversion.failures:
        raise StrictError(conversion)
    if not conversion.rows:
        reasons = [*conversion.skipped, *conversion.undecodable[:_MOST_HINTS]]
        raise DataError("\n".join([f"{mapping} gives no rows, so nothing was written.", *reasons]))
    if target:
        text = render_catalog(conversion.rows)
        with replacing(target, private=False) as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")
    return replace(conversion, out=target)


def input_files(mapping: StrPath, config: StrPath | None, sources: Sequence[StrPath]) -> list[Path]:
    _, files = read_mapping(user_path(mapping), _names(sources))
    named = [user_path(given) for given in (mapping, config) if given is not None]
    return named + [path for path, _ in files.values()]


def refuse_overwrite(target: Path, in_use: Iterable[Path]) -> None:
    if os.path.realpath(target) in {os.path.realpath(path) for path in in_use}:
        raise DataError(f"{target} is already one of this conversion's files. Write to another.")


def _names(sources: Sequence[StrPath]) -> list[str]:
    # A lone string is a sequence too, of one-letter names.
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [os.fspath(path) for path in paths]


def _convert(
    plan: MappingFile, sources: dict[str, Source], declared: dict[str, list[str]] | None
) -> Conversion:
    rows: list[CatalogRow] = []
    skipped: list[str] = []
    for provider in sorted({*plan.providers, *(declared or ())}):
        if provider not in plan.providers:
            reasons = ["the mapping has no entry for this provider"]
        elif declared is not None and provider not in declared:
            reasons = ["the config does not declare this provider"]
        else:
            source = sources[plan.providers[provider].source or next(iter(sources))]
            found, reasons = _provider_rows(plan, provider, source)
            rows += found
        skipped += [f"{provider}: {reason}" for reason in reasons]
    coverage = None if declared is None else measure_coverage(declared, rows, set(plan.manual))
    notes = [*_unused_latencies(plan, rows), *(_coverage_notes(coverage, rows) if coverage else ())]
    undecodable = [problem for source in sources.values() for problem in source.undecodable]
    return Conversion(rows, undecodable, skipped, coverage, notes)


def _provider_rows(
    plan: MappingFile, provider: str, source: Source
) -> tuple[list[CatalogRow], list[str]]:
    """Return the rows in order of model, and the reasons for any that were left out."""
    entry = plan.providers[provider]
    key_field = _PROVIDER_KEYS.get(source.kind)
    provider_key = getattr(entry, key_field) if key_field else None
    if provider_key == "":
        return [], [f'{source.name} is a {source.kind} source, which needs "{key_field}"']
    if provider_key not in source.models:
        if provider_key is None:
            return [], [f"{source.name} has no models"]
        choices = suggest(provider_key, filter(None, source.models), "provider keys")
        return [], [f'{source.name} has no chat models under "{provider_key}". {choices[:-1]}']

    rows, unprefixed = [], []
    for key, fields in sorted(source.models[provider_key].items()):
        bare = key.removeprefix(entry.key_prefix)
        if not key.startswith(entry.key_prefix) or not bare.strip():
            unprefixed.append(key)
            continue
        model = entry.namespace + bare
        latency = plan.latency_of(provider, model)
        rows.append(CatalogRow(provider=provider, model=model, latency_ms_p50=latency, **fields))
    reason = f'{count(len(unprefixed), "key")} without the key_prefix "{entry.key_prefix}"'
    return rows, [f"{reason}: {listing(unprefixed)}"] if unprefixed else []


def _unused_latencies(plan: MappingFile, rows: list[CatalogRow]) -> Iterator[str]:
    used = {key for row in rows for key in plan.latency_keys(row.provider, row.model)}
    if unused := [key for key in plan.latency_ms_p50 if key not in used]:
        yield f"latency_ms_p50 names no row with {listing(unused)}"


def _coverage_notes(coverage: Coverage, rows: list[CatalogRow]) -> Iterator[str]:
    for provider, model in coverage.unexpected[:_MOST_HINTS]:
        written = [row.model for row in rows if row.provider == provider]
        for nearest in get_close_matches(model, written, n=1):
            yield f'{provider}: no row is named "{model}"; the nearest is "{nearest}"'
    unpriced = [
        f"{row.provider}/{row.model}"
        for row in rows
        if None in (row.input_cost_per_mtok, row.output_cost_per_mtok)
        and row.model in coverage.providers[row.provider]["matched"]
    ]
    if unpriced:
        yield f"matched, but with an unknown price: {listing(unpriced)}"
