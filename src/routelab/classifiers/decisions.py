"""`decisions`: typed questions to a decision model, all in one call."""

import math
from collections.abc import Mapping
from typing import Any

from routelab.classifiers.remote import ESCAPE_DESCRIPTION, Remote, all_failed
from routelab.config.classifiers import IMPLICIT_ESCAPE, DecisionsEntry, Question, find_label
from routelab.config.loader import Config
from routelab.core.verdict import SET_AXES, Outcome, Verdict, denial_of, encode_set
from routelab.providers.decisions import Answer, Asked, decisions_call, read_answers
from routelab.providers.targets import Target
from routelab.providers.wire import Call

_OUTPUT_TOKENS_PER_QUESTION = 25


class Decisions(Remote):
    def __init__(self, entry: DecisionsEntry, config: Config) -> None:
        self._questions = dict(sorted(entry.config.questions.items()))
        axes = dict.fromkeys(question.axis for question in self._questions.values())
        super().__init__(entry, axes, config)
        self._asked = [self._ask(name, question) for name, question in self._questions.items()]
        self.expected_output_tokens = _OUTPUT_TOKENS_PER_QUESTION * len(self._asked)
        self.rubrics = self._describe()
        self.denials = frozenset(
            (question.axis, denial_of(question.value))
            for question in self._questions.values()
            if question.value is not None
        )

    def _ask(self, name: str, question: Question) -> Asked:
        instructions, options = question.instructions, question.levels
        if question.type == "choice":
            escape = _escape_of(question)
            described = {escape: question.labels.get(escape) or ESCAPE_DESCRIPTION}
            options = self._in_order(question.labels | described)
        elif question.type == "noul":
            # Hosts refuse a yes-or-no question that asks nothing.
            instructions = instructions or f'Does "{question.value}" apply to the input?'
        return Asked(name, question.type, instructions, options)

    def _describe(self) -> Mapping[str, dict[str, Any]]:
        kinds = {"choice": "choice", "score": "levels", "noul": "yes_no"}
        rubrics: dict[str, dict[str, Any]] = {}
        for asked in self._asked:
            question = self._questions[asked.name]
            rubric = rubrics.setdefault(question.axis, {"kind": kinds[asked.type], "labels": {}})
            rubric["labels"] |= asked.options or {question.value or "": asked.instructions}
            if asked.type == "choice":
                rubric["escape"] = _escape_of(question)
        return rubrics

    def _settings(self) -> dict[str, Any]:
        # Axes, values and level names are never sent, yet they decide what an answer means.
        meanings = [
            (question.axis, question.value, list(question.levels))
            for question in self._questions.values()
        ]
        return super()._settings() | {"meanings": meanings}

    def build(self, target: Target, text: str) -> Call:
        return decisions_call(target, text, self._asked, self._extra_body)

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        answers = read_answers(reply, self._asked)
        by_axis: dict[str, list[Verdict]] = {axis: [] for axis in self.axes}
        for asked in self._asked:
            verdict = self._read(asked, answers.get(asked.name))
            by_axis[verdict.axis].append(verdict)
        return [
            self._as_set(axis, verdicts) if axis in SET_AXES else verdicts[0]
            for axis, verdicts in by_axis.items()
        ]

    def _read(self, asked: Asked, answer: Answer | None) -> Verdict:
        question = self._questions[asked.name]
        if answer is not None and answer.declined:
            return self.verdict(question.axis, Outcome.DECLINED)
        if answer is not None and not answer.refused:
            if asked.type == "choice" and answer.choice is not None:
                return self._read_choice(asked, question, answer, answer.choice)
            if asked.type == "score" and answer.score is not None:
                return self._read_score(question, answer, answer.score)
            if question.value is not None and answer.yes is not None:
                return self._read_noul(question.axis, question.value, answer.yes)
        what = "was refused" if answer is not None and answer.refused else "got no usable answer"
        return self.failure(question.axis, f'question "{asked.name}" {what}')

    def _read_choice(
        self, asked: Asked, question: Question, answer: Answer, choice: str
    ) -> Verdict:
        label = find_label(choice, asked.options)
        if label is None:
            reason = f'question "{asked.name}" chose "{choice}", which is not an option'
            return self.failure(question.axis, reason)
        given = answer.probabilities or {}
        return self.verdict(
            question.axis,
            Outcome.ESCAPED if label == _escape_of(question) else Outcome.ANSWERED,
            value=label,
            confidence=answer.confidence,
            probabilities=_named(given, [find_label(name, asked.options) for name in given]),
        )

    def _read_score(self, question: Question, answer: Answer, score: float) -> Verdict:
        levels = list(question.levels)
        by_number = {str(number): level for number, level in enumerate(levels)}
        given = answer.probabilities or {}
        nearest = math.floor(score + 0.5)  # Halves go up; round() would send them to even levels.
        return self.verdict(
            question.axis,
            Outcome.ANSWERED,
            value=levels[min(max(nearest, 0), len(levels) - 1)],
            confidence=answer.confidence,
            probabilities=_named(given, [by_number.get(number) for number in given]),
            score=score,
        )

    def _read_noul(self, axis: str, value: str, yes: float) -> Verdict:
        no = round(1 - yes, 12)
        return self.verdict(
            axis,
            Outcome.ANSWERED,
            value=value if yes > 0.5 else denial_of(value),
            confidence=max(yes, no),
            probabilities={value: yes, denial_of(value): no},
        )

    def _as_set(self, axis: str, parts: list[Verdict]) -> Verdict:
        """One verdict from all questions on a set axis. Its confidence is the lowest of theirs."""
        dropped = "; ".join(part.rationale for part in parts if part.rationale)
        if all_failed(parts):
            return self.failure(axis, dropped)
        if all(part.outcome in (Outcome.DECLINED, Outcome.FAILED) for part in parts):
            return self.verdict(axis, Outcome.DECLINED, rationale=dropped or None)
        members = [
            part.value
            for part in parts
            if part.outcome is Outcome.ANSWERED
            and part.value is not None
            and (axis, part.value) not in self.denials
        ]
        escaped = not any(part.outcome is Outcome.ANSWERED for part in parts)
        probabilities = {
            label: probability
            for part in parts
            for label, probability in (part.probabilities or {}).items()
            if (axis, label) not in self.denials
        }
        return self.verdict(
            axis,
            Outcome.ESCAPED if escaped else Outcome.ANSWERED,
            value=encode_set(members),
            confidence=min(
                (part.confidence for part in parts if part.confidence is not None), default=None
            ),
            probabilities=probabilities or None,
            rationale=dropped or None,
        )


def _escape_of(question: Question) -> str:
    return find_label(question.escape or "", question.labels) or IMPLICIT_ESCAPE


def _named(given: Mapping[str, float], names: list[str | None]) -> dict[str, float] | None:
    """Key the probabilities by label. If any names an option that was not offered, drop all."""
    named = {name: p for name, p in zip(names, given.values(), strict=True) if name is not None}
    return named if named and len(named) == len(given) else None
