"""Switchyard's routing log and its server's stderr. Neither holds a prompt or a score."""

import re
import tomllib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from routelab.core.errors import ConfigError, DataError
from routelab.core.hashing import version_hash
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource, user_path
from routelab.core.record import Record, Served
from routelab.core.verdict import MERGED, Outcome, Verdict, label_key
from routelab.lab.importing import cells, logs
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.delimited import unfinished
from routelab.lab.importing.logs import Cells, Log, cell, count_in, name_in

TIER_AXIS = "tier"
_JUDGE = "classifier"
_JOIN_KEYS = ("task", "trial_id", "route_id", "fallback_reason", "agent_id")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_STDERR_LINE = re.compile(
    r"(\d{4}-\d\d-\d\dT\S+) +(?:TRACE|DEBUG|INFO|WARN|ERROR) .*(switchyard|libsy)"
)
_FIELD = re.compile(r'(\w+)=(?:"((?:[^"\\]|\\.)*)"|(\S*))')
_REQUEST_END = re.compile(r"LLM request (?:handled|failed|cancelled) ")


@dataclass
class Tiers:
    """What a config says about its models."""

    by_model: dict[str, str | None] = field(default_factory=dict)
    """None for a model that is in several tiers."""
    escalates: bool = False


def recognises(row: Cells) -> bool:
    return {"ts", "model"} <= row.keys() and bool({"tier", "total_tokens"} & row.keys())


def refuse_stats(path: Path, row: Cells) -> None:
    if {"total_requests", "models", "routing_overhead"} <= row.keys():
        raise DataError(
            f"{path} is Switchyard's /v1/stats, which holds totals and no requests. "
            "Import the file that its --routing-log-file writes."
        )


def is_stderr(top: Iterable[str]) -> bool:
    return any(_STDERR_LINE.match(_COLOUR.sub("", line)) for line in top)


def stderr_rows(lines: Iterable[str]) -> Iterator[Row]:
    """Yield a row in the routing log's columns for each finished request and failed judge."""
    for number, written in enumerate(lines, 1):
        line = _COLOUR.sub("", written)
        start, end = _STDERR_LINE.match(line), _REQUEST_END.search(line)
        if end and written[-1] not in "\r\n":
            yield number, unfinished("it has no line break")
        elif start and end:
            row = {key: quoted or bare for key, quoted, bare in _FIELD.findall(line, end.end())}
            yield number, row | {"ts": start[1], "model": row.get("selected_model")}
        elif start and "judge_model=" in line:
            yield number, {"judge_failed": True}
        elif end:
            yield number, "this line does not begin with a time and a level"


def records(log: Log) -> Iterator[Record]:
    config = log.options.config
    reader = _Reader(log, Tiers() if config is None else _read_tiers(config))
    yield from log.read(reader.records)
    log.note(
        "Switchyard's logs hold no prompt, p_solve or rule, which rules out labelling, training "
        "and calibration; they give route shares and usage. For the rest, import the prompts and "
        f"use {command('run')}."
    )
    notes = {
        "judged": (
            "verdicts of the judge that were inferred from the tier that answered: {:,}. An "
            "unusable verdict also goes to strong, and cannot be told from a real one."
        ),
        "no tier": "answers of unknown tier: {:,}. "
        + f"Give the server's TOML as {option('config')}.",
        "unpaired": "calls to a judge that belong to no one answer, and were not stored: {:,}.",
        "judge failed": "failures of a judge, which the log ties to no request: {:,}.",
    }
    log.tally["unpaired"] = sum(map(len, reader.judges.values()))
    log.note_counts(notes)


class _Reader:
    def __init__(self, log: Log, tiers: Tiers) -> None:
        self._options, self._tally, self._tiers = log.options, log.tally, tiers
        self._seen: Counter[str] = Counter()
        self.judges: dict[str | None, deque[str]] = defaultdict(deque)

    def records(self, line: int, row: Cells) -> list[Record]:
        if row.get("judge_failed"):
            self._tally["judge failed"] += 1
            return []
        session, model = name_in(row, "session_id"), name_in(row, "model")
        tier, timestamp = name_in(row, "tier"), cell(row, "ts", cells.read_time)
        if timestamp is None:
            raise ValueError("this line has no ts")
        if tier == _JUDGE:
            self.judges[session].append(model or "unknown")
            return []
        served = _served(row, model)
        if tier and model:
            self._tiers.by_model.setdefault(model, tier)
        tier = tier or self._tiers.by_model.get(model or "")

        # The log has no request id, so the id is a hash of the line.
        stem = f"{timestamp}-{version_hash(session, model, served.input_tokens, served.details)}"
        self._seen[stem] += 1
        item = Record(line, f"{stem}-{self._seen[stem]}", self._options.source or "switchyard")
        item.session, item.timestamp, item.served = session, timestamp, served
        waiting = self.judges.get(session)
        judge = waiting.popleft() if waiting and not self._tiers.escalates else None
        if tier is None:
            self._tally["no tier"] += model is not None
            return [item]
        axis = item.axis = label_key(self._options.axis or TIER_AXIS)
        verdicts = [Verdict(axis, MERGED, MERGED, None, Outcome.ANSWERED, tier)]
        if judge is not None and not row.get("fallback_reason"):
            name = self._options.classifier or f"switchyard:{judge}"
            verdicts.append(Verdict(axis, name, "llm", version_hash(judge), Outcome.ANSWERED, tier))
            self._tally["judged"] += 1
            served.decided_by = "rule"
        return [replace(item, verdict=verdict) for verdict in verdicts]


def _served(row: Cells, model: str | None) -> Served:
    fell_back = name_in(row, "fallback_reason")
    return Served(
        facts=logs.compact(model=name_in(row, "requested_model") or name_in(row, "route_id")),
        status=count_in(row, "status") or (200 if "status" not in row else None),
        model=None if fell_back else model,
        served_model=model,
        input_tokens=count_in(row, "prompt_tokens"),
        output_tokens=count_in(row, "completion_tokens"),
        cache_read_tokens=count_in(row, "cached_tokens") or None,
        cache_write_tokens=count_in(row, "cache_creation_tokens") or None,
        latency_ms=cell(row, "handling_duration_ms", cells.read_amount),
        details=logs.compact(
            explanation=f"fallback: {fell_back}" if fell_back else name_in(row, "algorithm") or "",
            error=logs.safe_error(cell(row, "error", cells.read_text)),
            **{key: name_in(row, key) for key in _JOIN_KEYS},
        ),
    )


def _read_tiers(config: ConfigSource) -> Tiers:
    path = "The dict" if isinstance(config, Mapping) else config
    try:
        if not isinstance(config, Mapping):
            config = tomllib.loads(user_path(config).read_text(encoding="utf-8-sig"))
        ids = {name: target["id"] for name, target in config["targets"].items()}
        routes = list(config["routes"].values())
        routes += [route["subagents"] for route in routes if "subagents" in route]
        tiers = Tiers(
            escalates=any(
                "escalation" in route or route.get("mode") == "escalation" for route in routes
            )
        )
        for route in routes:
            for tier, target in _groups(route):
                if tiers.by_model.setdefault(ids[target], tier) != tier:
                    tiers.by_model[ids[target]] = None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ConfigError(
            f"{path} is not the TOML of a Switchyard server, with [targets] and [routes] that "
            "name them. A Switchyard log needs that config, or none."
        ) from None
    return tiers


def _groups(route: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the tier and the name of each target that a classifier can pick."""
    if route.get("type") != "llm_classifier":
        return
    for tier in ("weak", "strong"):
        if f"{tier}_target" in route:
            yield tier, route[f"{tier}_target"]
    yield from ((target, target) for target in route.get("targets", ()))
    for group, targets in route.get("models", {}).items():
        if group not in ("judge", "any"):
            yield from ((group, target) for target in targets[:1])  # The others are its fallbacks.
