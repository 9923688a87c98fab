"""Semantic Router's signals that need no model, as patterns and detectors that a rule names."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from routelab.config.dialects.draft import Draft, Json, verbatim
from routelab.config.dialects.semantic_schema import ContextSignal, FeatureSignal, KeywordSignal
from routelab.config.document import Place, children
from routelab.core.matching import compile_regex

SECTIONS = {
    "keyword": "keywords",
    "context": "context",
    "structure": "structure",
    "conversation": "conversation",
}
"""By the type that a condition names, the list under `signals` that declares it."""

_DETECTORS = {"tool_definition": "tool_use", "image_content": "attachment"}
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_PUNCTUATION = re.compile(r"[\\.+*?()|\[\]{}^$]")


class Heuristics:
    """The signals of one recipe. Each becomes a classifier when a condition first names it."""

    def __init__(self, draft: Draft, signals: Json, place: Place) -> None:
        self._draft = draft
        self._declared = {
            (kind, str(value.get("name"))): (at, value)
            for kind, section in SECTIONS.items()
            for at, value in draft.entries(signals.get(section), (*place, section))
        }
        self._conditions: dict[tuple[str, str], Json | None] = {}
        self._names: dict[str, str] = {}
        """The name of each classifier that was added, by its options."""

    def condition(self, kind: str, name: str) -> Json | None:
        """Return the native condition for a signal, or None if it has no equal here."""
        if (kind, name) not in self._declared:
            return None
        if (kind, name) not in self._conditions:
            translators = {"keyword": self._keyword, "context": self._context}
            translate = translators.get(kind, self._feature)
            self._conditions[kind, name] = translate(f"{kind}-{name}", *self._declared[kind, name])
        return self._conditions[kind, name]

    def drop_unused(self, rules: list[Json]) -> None:
        """Remove the classifiers that only the decisions which were left out needed."""
        unused = set(self._names.values()) - set(_named_classifiers(rules))
        kept = [entry for entry in self._draft.classifiers if entry["name"] not in unused]
        self._draft.classifiers = kept

    def _keyword(self, name: str, place: Place, value: Json) -> Json | None:
        signal = self._draft.read(KeywordSignal, value, place)
        if not signal or signal.fuzzy_match or signal.method.lower() not in ("", "regex"):
            return None
        patterns = signal.keywords if signal.method else list(map(_whole_word, signal.keywords))
        groups = [[pattern] for pattern in patterns] if signal.operator == "AND" else [patterns]
        parts = [self._matches(name, group, signal.case_sensitive) for group in groups]
        if None in parts:
            return None
        found = {"all": parts} if len(parts) > 1 else parts[0]
        return {"not": found} if signal.operator == "NOR" else found

    def _context(self, name: str, place: Place, value: Json) -> Json | None:
        if not (signal := self._draft.read(ContextSignal, value, place)):
            return None
        too_long = {"not": self._at_least(signal.max_tokens + 1)}
        if not signal.min_tokens:
            return too_long
        return {"all": [self._at_least(signal.min_tokens), too_long]}

    def _feature(self, name: str, place: Place, value: Json) -> Json | None:
        if not (signal := self._draft.read(FeatureSignal, value, place)):
            return None
        source, least = signal.feature.source, _least_count(signal)
        if source.type in _DETECTORS and least == 1:
            fact = _DETECTORS[source.type]
            return self._fires(f"has-{fact}", "capability_detector", {"detect": [fact]})
        if source.type == "regex" and source.pattern and least:
            # A repeat finds the same matches one after another that a count would.
            pattern = (
                source.pattern if least == 1 else f"(?:(?:{source.pattern})(?s:.*?)){{{least}}}"
            )
            return self._matches(name, [pattern], source.case_sensitive)
        if source.type == "sequence" and any(source.sequences) and least == 1:
            in_order = ["(?s:.*)".join(map(_literal, words)) for words in source.sequences if words]
            return self._matches(name, in_order, source.case_sensitive)
        return None

    def _at_least(self, tokens: int) -> Json:
        options = {"detect": ["long_context"], "long_context_tokens": tokens}
        return self._fires(f"from-{tokens}-tokens", "capability_detector", options)

    def _matches(self, name: str, patterns: list[str], case_sensitive: bool) -> Json | None:
        flags = "" if case_sensitive else "(?i)"
        pattern = flags + "|".join(f"(?:{pattern})" for pattern in patterns)
        try:
            compile_regex(pattern)
        except ValueError:
            return None
        match = {"mode": "regex", "pattern": verbatim(pattern)}
        options = {"match": match, "where": ["input"], "turn": "last", "value": "found"}
        return self._fires(name, "heuristic", options)

    def _fires(self, name: str, kind: str, options: Json) -> Json:
        """A pattern or a detector answers with confidence 1 when it fires, and else with none."""
        if (key := json.dumps(options)) not in self._names:
            entry = {"type": kind, "axis": name if kind == "heuristic" else None, "on_demand": True}
            self._names[key] = self._draft.add_classifier(name, entry, options)
        return {"score": {"classifier": self._names[key], "gte": 1}}


def _named_classifiers(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "classifier" in value:
        yield value["classifier"]
    for _, part in children(value):
        yield from _named_classifiers(part)


def _least_count(signal: FeatureSignal) -> int | None:
    """Return the count from which the signal matches, or None if it asks for anything else."""
    bounds = signal.predicate
    if signal.feature.type not in ("exists", "count", "sequence") or bounds.keys() - {"gt", "gte"}:
        return None
    if not bounds:
        # Without a predicate, a count of the conversation matches every request.
        always = signal.feature.type == "count" and signal.feature.source.type in _DETECTORS
        return None if always else 1
    least = max(math.ceil(bounds.get("gte", 0)), math.floor(bounds.get("gt", -1)) + 1)
    return least if least == 1 or (least > 1 and signal.feature.type == "count") else None


def _whole_word(keyword: str) -> str:
    has_boundaries = re.search(r"\w", keyword) and not _HAN.search(keyword)
    return rf"\b{_literal(keyword)}\b" if has_boundaries else _literal(keyword)


def _literal(text: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", text)
