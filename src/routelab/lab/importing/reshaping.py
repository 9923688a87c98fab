"""Turns each row of another layout into rows of routelab's own flat columns."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.hashing import text_hash
from routelab.core.interface import option
from routelab.core.record import Served
from routelab.core.request import Request, texts_of
from routelab.core.verdict import TOKEN_COUNTS
from routelab.lab.importing import cells, hints, logs, paths
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.conversations import BODY_FIELDS, body_request, content_of, request_in
from routelab.lab.importing.layouts import WHOLE_ROW, Layout
from routelab.lab.importing.presets import USED, Cells, Split
from routelab.lab.importing.rows import (
    CALL_COLUMNS,
    COST_COLUMNS,
    IMPLY_A_VERDICT,
    LATENCY_COLUMNS,
    SERVED,
    Findings,
    ImportOptions,
)
from routelab.lab.importing.table_files import column_key
from routelab.lab.importing.tables import Table

Flat = dict[str, Any]

_STATUSES = {"success": 200, "failure": 502}
_LONGEST_ANSWER = 60
_ANSWER_KEYS = ("label", "verdict", "category", "class", "choice", "answer")
_REDACTED, _CUT_MARK = "redacted-by-litellm", "(litellm_truncated"
_NOTES = {
    "no text": "calls that were left out because they hold no prompt: {:,}.",
    "other": "entries that were left out because they are not requests: {:,}.",
    "blank": "requests with no text from the user, so nothing to classify: {:,}.",
    "no answer": "empty answers, which count as not asked and not as failed calls: {:,}.",
    "prose": "replies that are not one label, and so count as failed calls: {:,}.",
    "filtered": "rows that were left out because they do not match: {:,}.",
}


@dataclass
class Reshaper:
    """For one table. `sample` is its first rows, after `split`."""

    table: Table
    layout: Layout
    split: Split
    sample: hints.Sample
    options: ImportOptions
    findings: Findings
    _tally: Counter[str] = field(default_factory=Counter)
    _occurrences: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    _seen: dict[str, Any] = field(default_factory=dict)
    _used: set[str] = field(default_factory=lambda: {USED})
    """The columns that the preset read itself."""
    _found: set[str] = field(default_factory=set)
    """The paths that led to something in any row."""

    @property
    def replies_are_verdicts(self) -> bool:
        columns = self.layout.columns
        asked = self.options.classifier or {"classifier", "verdict"} & columns.keys()
        return "reply" in columns and bool(asked)

    @cached_property
    def _call_columns(self) -> tuple[str, ...]:
        """Token counts stay with a row's verdict, unless the row names the model that answered."""
        columns = self.layout.columns.keys()
        is_judged = IMPLY_A_VERDICT & columns and not {"model", "requested_model"} & columns
        has_own_tokens = self.replies_are_verdicts or is_judged
        return CALL_COLUMNS if has_own_tokens else (*CALL_COLUMNS, *TOKEN_COUNTS)

    @property
    def _is_log(self) -> bool:
        return bool(self.layout.preset and self.layout.preset.id_source)

    @cached_property
    def _advice(self) -> str:
        texts = self.layout.columns.get("text", ())
        has_texts = any(paths.find(row, *texts) for row in self.sample) and not self._is_log
        return "" if has_texts else hints.where_the_text_is(self.sample)

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        for line, row in rows:
            if isinstance(row, str):
                yield line, row
                continue
            parts = list(self.split(row))
            self._tally["other"] += not parts
            for part in parts:
                try:
                    flat_rows = self._reshape(part)
                except ValueError as error:
                    yield line, str(error).strip().removesuffix(".")
                else:
                    self._tally["kept"] += len(flat_rows)
                    yield from ((line, flat) for flat in flat_rows)
        self._check()
        self._report()

    def _reshape(self, row: Cells) -> list[Flat]:
        self._seen |= dict.fromkeys(row)
        self._used.update(row.get(USED, ()))
        for path, wanted in self.options.where.items():
            if cells.read_text(paths.find(row, path)) != cells.read_text(wanted):
                self._tally["filtered"] += 1
                return []
        if reply := self.layout.columns.get("reply"):  # So that a path can lead into the reply.
            row = {"reply": paths.find(row, *reply), **row}
        flat = self._pick(row, self.layout.columns)
        request = self._read_conversation(row, flat) if self.layout.has_conversations else None
        call = {name: flat.pop(name, None) for name in self._call_columns}
        if call["ended_at"] is not None and flat.get("timestamp") is not None:
            start = logs.cell(flat, "timestamp", cells.read_time) or 0
            flat["latency_ms"] = (
                max((logs.cell(call, "ended_at", cells.read_time) or 0) - start, 0) / 1000
            )

        preset = self.layout.preset
        is_log = self._is_log
        if is_log and not flat.get("text"):
            self._tally["no text"] += 1
            return []
        if request is None and flat.get("text") is None and flat.get("id") is None:
            raise ValueError(f"this row has neither a text nor an id. {self._advice}")
        if self.replies_are_verdicts:
            return [self._as_verdict(flat, call, is_log)]
        if preset and is_log:
            flat["id_source"] = self.options.source or preset.id_source
        if is_log or request is not None or any(call.values()):
            self._add_served(flat, call, request)
        return self._for_each_classifier(row, flat) if self.layout.classifiers else [flat]

    def _pick(self, row: Cells, columns: Mapping[str, Iterable[str]]) -> Flat:
        """Look up each column, and convert its unit."""
        flat: Flat = {}
        for ours, found in columns.items():
            value = None
            for path in found:
                if (value := paths.find(row, path)) is not None:
                    self._found.add(path)
                    break
            mark = self.table.decimal_mark
            try:
                if ours in LATENCY_COLUMNS:
                    ours, value = (
                        "latency_ms",
                        cells.read_duration(value, mark, LATENCY_COLUMNS[ours]),
                    )
                elif ours in COST_COLUMNS:
                    amount = cells.read_amount(value, mark)
                    ours, value = "cost_usd", amount and amount * COST_COLUMNS[ours]
            except ValueError as error:
                raise ValueError(f'{path} "{say.shorten(str(value), 60)}" {error}') from None
            if flat.get(ours) is None:
                flat[ours] = value
        return flat

    def _read_conversation(self, row: Cells, flat: Flat) -> Request | None:
        found = self.layout.columns.get("text", ())
        requests = (
            body_request(row) if path == WHOLE_ROW else request_in(paths.find(row, path))
            for path in found
        )
        request = next(filter(None, requests), None)
        if isinstance(parts := cells.unpack(flat.get("system")), list) and self.layout.preset:
            flat["system"] = "\n".join(texts_of(content_of(parts), "system"))
        if request is not None:
            flat["text"], system = logs.texts_of(request)
            flat["system"] = system or flat.get("system")
        elif WHOLE_ROW in found:
            raise ValueError('this row has no list of "messages"')
        elif self._is_log and isinstance(nested := cells.unpack(flat.get("text")), dict | list):
            # A log may hold a function's arguments, and only a lone text is surely the prompt.
            texts = [value for _, value in paths.leaves(nested) if isinstance(value, str)]
            is_prompt = isinstance(nested, dict) and len(texts) == 1 and "model" not in nested
            flat["text"] = texts[0] if is_prompt else None
        if self._is_log and isinstance(text := flat.get("text"), str):
            flat |= {"text": None if text == _REDACTED else text, "text_cut": _CUT_MARK in text}
        return request

    def _add_served(self, flat: Flat, call: Flat, request: Request | None) -> None:
        """Keep the whole conversation and what the call took, so that it can be routed again."""
        is_judged = bool(self.layout.classifiers or flat.get("verdict") or flat.get("classifier"))
        took = () if is_judged else (flat.get("cost_usd"), flat.get("latency_ms"))
        if flat.get("id") is None and request and not any((*call.values(), *took)):
            is_labelled = is_judged or flat.get("label") is not None
            has_facts = request.model or request.has_tools or request.has_attachment
            is_bare = request.text == request.verbatim_text and len(list(request.user_turns())) == 1
            if is_bare and (is_labelled or not has_facts):
                return  # With no id, it joins the stored request that has its text.
        asked_for = logs.name_in(call, "requested_model")
        served = Served(logs.compact(model=asked_for))
        if request is not None:
            request.model = request.model or asked_for or ""
            served = Served(request.facts(), request.conversation())
            self._tally["blank"] += flat["text"] is None
        served.status = _STATUSES.get(str(call["status"]))
        served.model = logs.name_in(call, "model")
        served.served_model = served.model if served.status in (None, 200) else None
        served.input_tokens = logs.count_in(call, "input_tokens")
        served.output_tokens = logs.count_in(call, "output_tokens")
        served.cache_read_tokens = logs.count_in(call, "cache_read_tokens")
        served.cache_write_tokens = logs.count_in(call, "cache_write_tokens")
        if not is_judged:  # Tools log a model with no known price at 0.
            served.cost_usd = flat.pop("cost_usd", None) or None
            served.latency_ms = flat.pop("latency_ms", None)
        flat[SERVED] = served
        if flat.get("id") is None:
            flat["id"] = self._id_from_content(flat, served, request)

    def _id_from_content(self, flat: Flat, served: Served, request: Request | None) -> str:
        """The nth row of a classifier or a labeller about a conversation pairs with another's nth."""
        order = self.options.date_order
        time = logs.cell(flat, "timestamp", lambda cell: cells.read_time(cell, order))
        content = [flat.get("text"), flat.get("system"), served.facts, served.conversation]
        if request is not None:
            text, *rest = request.as_it_came()
            content = [cells.read_text(text) or None, flat.get("system"), *rest]
        digest = text_hash(json.dumps([None, logs.name_in(flat, "session"), time, *content]))[:8]
        who = ("classifier", "axis", "label_source", "labeller")
        key = (digest, *(str(flat.get(name)) for name in who))
        self._occurrences[key] += 1
        return f"{digest.hex()}-{self._occurrences[key]}"

    def _as_verdict(self, flat: Flat, call: Flat, is_log: bool) -> Flat:
        if "verdict" not in flat:
            flat["verdict"] = self._answer_in(call["reply"])
        # A failed call names no model, and must count against the same classifier as the others.
        named = self.layout.columns.get("classifier") or self.layout.columns.get("model", ())
        usual = next(filter(None, (paths.find(row, *named) for row in self.sample)), None)
        own = flat.get("classifier") or call["model"]
        flat["classifier"] = self.options.classifier or own or usual
        if is_log:
            # The call's id, session and system prompt are the classifier's, and not the request's.
            flat |= {"judged_at": flat.pop("timestamp", None), "model_version": call["model"]}
            flat |= {
                name: None
                for name in ("id", "session", "system")
                if name not in self.options.mapped
            }
            flat["cost_usd"] = flat.get("cost_usd") or None
        return flat

    def _answer_in(self, reply: Any) -> Any:
        if isinstance(reply, str):
            reply = reply.strip().removeprefix("```json").strip("`").strip()
        if isinstance(answer := cells.unpack(reply), dict):
            only = next(iter(answer.values())) if len(answer) == 1 else None
            answer = (
                paths.find(answer, self.options.axis or "domain", *_ANSWER_KEYS) or only or answer
            )
        if isinstance(answer, str):
            answer = answer.strip("\"'*. ")
        if isinstance(answer, dict) or len(str(answer)) > _LONGEST_ANSWER or "\n" in str(answer):
            self._tally["prose"] += 1
            return None
        self._tally["answers"] += answer is not None
        return answer

    def _for_each_classifier(self, row: Cells, flat: Flat) -> list[Flat]:
        rows = []
        for name, columns in self.layout.classifiers.items():
            answer = self._pick(row, {ours: [path] for ours, path in columns.items()})
            if any(value is not None for value in answer.values()):
                rows.append(flat | answer | {"classifier": name})
            else:
                self._tally["no answer"] += 1
        return rows or [flat]

    def _check(self) -> None:
        path, preset, tally = self.table.path, self.layout.preset, self._tally
        if tally["filtered"] and not tally["kept"] and not tally["no text"]:
            raise DataError(
                f"No row of {path} matches {option('where', dict(self.options.where))}."
            )
        asked = [
            theirs for ours, theirs in self.options.mapped.items() if ours != "rows" and theirs
        ]
        if self.layout.classifiers:
            asked = [theirs for theirs in asked if theirs != self.options.mapped.get("verdict")]
            asked += [columns["verdict"] for columns in self.layout.classifiers.values()]
        for theirs in asked:
            if self._seen and theirs not in self._found and column_key(theirs) not in self._seen:
                hint = suggest(theirs, list(hints.values_by_path(self.sample)), "columns")
                raise DataError(f'{path} has no column "{theirs}". {hint}')
        if preset and not tally["kept"] and (tally["no text"] or not self._seen):
            advice = preset.advice or self._advice
            raise DataError(f"{path} looks like {preset.name}, but no prompt was found. {advice}")
        if tally["prose"] and not tally["answers"]:
            raise DataError(
                f"No reply in {path} is one label. If the replies are JSON, say where the label "
                f"is, as in {option('map', {'verdict': 'reply.topic'})}."
            )

    def _report(self) -> None:
        layout = self.layout
        notes = [note.format(self._tally[key]) for key, note in _NOTES.items() if self._tally[key]]
        if layout.preset:
            notes.insert(0, f"read as {layout.preset.name}.")
        if layout.classifiers and "verdict" not in self.options.mapped:
            names = ", ".join(map(say.name, layout.classifiers))
            notes.append(
                f"the columns of {names} were read as classifiers' answers. "
                f"{option('map', {'verdict': ''})} leaves them unread."
            )
        found = [path for some in layout.columns.values() for path in some]
        found += [path for columns in layout.classifiers.values() for path in columns.values()]
        read = {name for path in (*found, *self.options.where) for name in paths.columns_of(path)}
        if WHOLE_ROW in found:
            read |= BODY_FIELDS | {"input", "contents", "conversation", "conversations"}
        if unread := [name for name in self._seen if name and name not in read | self._used]:
            taken = {ours for ours, some in layout.columns.items() if self._found & {*some}}
            if layout.classifiers or self.replies_are_verdicts:
                taken.add("verdict")
            # A preset has taken all that it can use, apart from a label that was added by hand.
            sample = [] if layout.preset and "labeller" not in layout.columns else self.sample
            notes.append(hints.unread_note(unread, self.table.written, sample, taken))
        for note in notes:
            self.findings.note(f"{self.table.path}: {note}")
