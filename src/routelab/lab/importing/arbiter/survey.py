"""Samples an Arbiter store, to infer the classifier of a row that has no captured prompt."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from routelab.core.verdict import UNMATCHED, label_key
from routelab.lab.importing.arbiter.content import prompt_and_input
from routelab.lab.importing.arbiter.rationale import NO_OPTION_FITS, read_answer
from routelab.lab.importing.arbiter.source import Row, Source

SINGLE_AXES = ("domain", "difficulty", "cost_class")
AXES = (*SINGLE_AXES, "capabilities", "tags")

_ROWS_AT_EACH_END = 200
_ROWS_REMEMBERED = 50
_SUCCEEDED = "kind = 'classifier' AND error IS NULL"


@dataclass
class Evidence:
    """What the successful calls to one provider and model show, oldest first."""

    row_ids: list[int] = field(default_factory=list)
    prompts: dict[tuple[str | None, bytes], None] = field(default_factory=dict)
    """The config epoch and hash of each captured prompt."""
    replies: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each reply of an llm, the axes on which the merged answer was that reply."""
    unmatched: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each reply, the axes that were left `unmatched`."""
    questions: dict[tuple[str | None, tuple[str, ...]], None] = field(default_factory=dict)
    """The axes that a decision model answered in one call, with the config epoch."""
    answers: dict[str, set[str | None]] = field(default_factory=lambda: defaultdict(set))


class Survey:
    def __init__(self, source: Source, labels_by_axis: Mapping[str, Iterable[str]]) -> None:
        self._source = source
        self.by_target: dict[tuple[str, str], Evidence] = defaultdict(Evidence)
        self._vocabulary = {
            axis: set(map(label_key, labels_by_axis.get(axis, ()))) for axis in AXES
        }

    def read(self, after: int, earlier: Sequence[int]) -> None:
        """Learn from a sample of the rows after `after`, and the rows that `earlier` lists."""
        source = self._source
        sample = set(source.rows("id IN (SELECT value FROM json_each(?))", str(list(earlier))))
        # One scan finds both the vocabulary of each axis and where each target's rows are.
        spans: dict[tuple[str, ...], list[int]] = {}
        for succeeded, first, last, *values in source.query(
            f"SELECT {_SUCCEEDED}, min(id), max(id), provider, model, config_epoch, domain, "
            f"difficulty, cost_class, required_capabilities_json, tags_json FROM {source.table} "
            "WHERE id > ? GROUP BY 1, 4, 5, 6, 7, 8, 9, 10, 11",
            (after,),
        ):
            for axis, value in zip(AXES, values[3:], strict=True):
                with suppress(ValueError):
                    held = [value] if axis in SINGLE_AXES else read_members(value)
                    self._vocabulary[axis].update(label_key(str(label)) for label in held if label)
            if succeeded:
                spans.setdefault(tuple(values[:3]), []).extend((first, last))
        for target, ids in spans.items():
            for order in ("ASC", "DESC"):
                condition = (
                    f"id BETWEEN ? AND ? AND {_SUCCEEDED} AND provider = ? AND model = ? "
                    f"AND config_epoch IS ? ORDER BY id {order} LIMIT {_ROWS_AT_EACH_END}"
                )
                sample.update(source.rows(condition, min(ids), max(ids), *target))
        for row in sorted(sample):
            with suppress(ValueError, TypeError):  # The import itself lists such a row.
                self._learn(row)

    @property
    def rows_to_remember(self) -> list[int]:
        return [
            id_
            for evidence in self.by_target.values()
            for id_ in evidence.row_ids[-_ROWS_REMEMBERED:]
        ]

    def axis_of(self, labels: Collection[str], evidence: Evidence) -> str | None:
        """Return the axis that an llm's labels match best, if they match any."""
        keys = set(map(label_key, labels)) - {UNMATCHED}
        scores = {
            axis: (
                sum(evidence.replies[key][axis] for key in keys & evidence.replies.keys()),
                len(keys & self._vocabulary[axis]),
            )
            for axis in AXES
        }
        best = max(scores, key=scores.__getitem__)
        return best if any(scores[best]) else None

    def _learn(self, row: Row) -> None:
        parsed = read_answer(row.routing_rationale, row.error)
        evidence = self.by_target[row.provider, row.model]
        evidence.row_ids.append(row.id)
        if prompt := prompt_and_input(self._source.refs(row.id, row.id)[row.id])[0]:
            evidence.prompts[row.config_epoch, prompt] = None
        if parsed.reply is not None:
            reply = label_key(parsed.reply)
            merged = {
                axis: label_key(str(getattr(row, axis)))
                for axis in SINGLE_AXES
                if getattr(row, axis)
            }
            evidence.replies[reply].update(axis for axis, value in merged.items() if value == reply)
            evidence.unmatched[reply].update(
                axis for axis, value in merged.items() if value == UNMATCHED
            )
        elif parsed.parts:
            evidence.questions[row.config_epoch, tuple(part.axis for part in parsed.parts)] = None
            for axis, value, _ in parsed.parts:
                if value != NO_OPTION_FITS:
                    evidence.answers[axis].add(value)


def read_members(stored: str | None) -> list[str]:
    with suppress(orjson.JSONDecodeError):
        members = orjson.loads(stored or "null") or []
        if isinstance(members, list) and all(isinstance(member, str) for member in members):
            return members
    raise ValueError("its tags or capabilities are not a JSON list of names")
