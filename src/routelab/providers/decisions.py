"""Typed questions and their answers, in the System One and OpenAI Decisions formats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from routelab.providers.targets import Target
from routelab.providers.wire import (
    Call,
    as_list,
    as_number,
    as_probability,
    as_text,
    build_call,
    dig,
)

_REQUIRED_INSTRUCTIONS = {
    "choice": "Which option fits the input best?",
    "score": "Which level fits the input best?",
}


@dataclass(frozen=True, slots=True)
class Asked:
    name: str
    type: Literal["choice", "score", "noul"]
    instructions: str
    options: dict[str, str]
    """Names with their descriptions, in the order in which the model sees them."""


@dataclass(frozen=True, slots=True)
class Answer:
    """One answer in either format. What was missing or out of range is None."""

    refused: bool
    declined: bool
    """It is the placeholder that routelab's model server sends in place of an answer."""
    choice: str | None
    score: float | None
    yes: float | None
    confidence: float | None
    probabilities: dict[str, float] | None
    """By option name for a choice, and by level number, as text, for a score."""


def speaks_openai(target: Target) -> bool:
    provider = target.provider
    if provider.format is not None:
        return provider.format == "openai"
    return provider.endpoint.partition("?")[0].endswith("/v1/decisions")


def decisions_call(
    target: Target, text: str, questions: Sequence[Asked], extra: dict[str, Any]
) -> Call:
    body: dict[str, Any]
    if speaks_openai(target):
        body = {"input": text, "questions": [_openai_question(asked) for asked in questions]}
    else:
        named = {asked.name: _systemone_question(asked) for asked in questions}
        body = {"state": text, "questions": named}
    return build_call(target, "", body, extra)


def _systemone_question(asked: Asked) -> dict[str, Any]:
    question: dict[str, Any] = {"type": asked.type}
    if asked.instructions:
        question["instructions"] = asked.instructions
    if asked.type == "choice":
        question["criteria"] = asked.options
    elif asked.type == "score":
        question["criteria"] = [description or name for name, description in asked.options.items()]
    return question


def _openai_question(asked: Asked) -> dict[str, Any]:
    question: dict[str, Any] = {
        "type": "predicate" if asked.type == "noul" else asked.type,
        "name": asked.name,
        "instructions": asked.instructions or _REQUIRED_INSTRUCTIONS[asked.type],
    }
    if asked.type != "noul":
        field, key = ("choices", "value") if asked.type == "choice" else ("levels", "label")
        question[field] = [
            {key: name} | ({"description": description} if description else {})
            for name, description in asked.options.items()
        ]
    return question


def read_answers(reply: Any, questions: Sequence[Asked]) -> dict[str, Answer]:
    answers = dig(reply, "answers")
    if isinstance(answers, list):
        # OpenAI answers in question order and may leave names out. Order says nothing about a
        # list with gaps, so there an unnamed answer is dropped.
        order = [asked.name for asked in questions] if len(answers) == len(questions) else []
        answers = {
            as_text(dig(answer, "name")) or dig(order, index): answer
            for index, answer in enumerate(answers)
        }
    return {
        asked.name: _read_answer(answer)
        for asked in questions
        if isinstance(answer := dig(answers, asked.name), dict)
    }


def _read_answer(answer: dict[str, Any]) -> Answer:
    given = answer.get("probabilities")
    if not isinstance(given, dict):
        given = {str(dig(entry, "value")): dig(entry, "probability") for entry in as_list(given)}
    checked = {name: p for name, value in given.items() if (p := as_probability(value)) is not None}
    return Answer(
        refused=answer.get("type") == "refusal",
        declined=answer.get("declined") is True,
        choice=as_text(answer.get("choice")),
        score=as_number(answer.get("score")),
        yes=as_probability(answer.get("noul", answer.get("probability"))),
        confidence=as_probability(answer.get("confidence")),
        probabilities=checked if checked and len(checked) == len(given) else None,
    )
