"""A local model's answers in the System One protocol."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from routelab.gateway.http import HttpError
from routelab.gateway.questions import Match, Matcher, escape_among
from routelab.learn.model import Prediction
from routelab.providers.wire import dig

MAX_QUESTIONS = 400

Answer = dict[str, Any]
Answerer = Callable[[Prediction], Answer | None]


def plan(matcher: Matcher, questions: Any) -> dict[str, tuple[str, Answerer]]:
    """For each question that the model was trained for, find its axis and how to answer it."""
    if not isinstance(questions, dict) or not 0 < len(questions) <= MAX_QUESTIONS:
        raise HttpError(422, f'"questions" must be a map of 1 to {MAX_QUESTIONS} questions')
    planned: dict[str, tuple[str, Answerer]] = {}
    for name, question in questions.items():
        kind, criteria = dig(question, "type"), dig(question, "criteria")
        if kind == "choice" and isinstance(criteria, dict):
            if match := matcher.choice(name, criteria):
                planned[name] = match.axis, partial(_choice, match)
        elif kind == "score" and isinstance(criteria, list) and None not in criteria:
            if match := matcher.score(name, criteria):
                planned[name] = match.axis, partial(_score, match, criteria)
        elif kind == "noul":
            if found := matcher.noul(name, question.get("instructions")):
                planned[name] = found[0], partial(_noul, found[1])
        else:
            kinds = "a choice with a map of criteria, a score with a list of them, or a noul"
            raise HttpError(422, f'the question "{name[:100]}" must be {kinds}')
    return planned


def abstention(question: Mapping[str, Any]) -> Answer:
    """Decline a question in a way that Arbiter takes for a call that worked and filled no axis.

    To Arbiter a reply with no answers is an error, which runs its fallback ahead of the next
    classifier. It ignores an answer of confidence 0, and reads a noul of 0.5 as no. Tags are
    added whatever their confidence, so a choice names its escape.
    """
    kind, criteria = question["type"], question.get("criteria") or {}
    if kind == "noul":
        return {"type": kind, "noul": 0.5, "declined": True}
    if kind == "choice":
        given: Answer = {"choice": escape_among(criteria) or next(iter(criteria))}
    else:
        given = {"score": 0.0, "legend": {str(n): level for n, level in enumerate(criteria)}}
    # A caller that decides by probabilities must find none to act on.
    return {"type": kind, **given, "confidence": 0.0, "probabilities": {}, "declined": True}


def _choice(match: Match, prediction: Prediction) -> Answer | None:
    if (given := match.distribution(prediction)) is None:
        return None
    best, uniform = max(given, key=given.__getitem__), 1 / len(given)
    # This is the vendor's formula, so that a caller's thresholds keep their meaning.
    confidence = (given[best] - uniform) / (1 - uniform) if len(given) > 1 else 1.0
    return {"type": "choice", "choice": best, "confidence": confidence, "probabilities": given}


def _score(match: Match, levels: list[Any], prediction: Prediction) -> Answer | None:
    if (given := match.distribution(prediction)) is None:
        return None
    return {
        "type": "score",
        "score": sum(level * p for level, p in enumerate(given.values())),
        "confidence": score_confidence(given),
        "legend": dict(zip(given, levels, strict=True)),
        "probabilities": given,
    }


def score_confidence(given: Mapping[str, float]) -> float:
    """Return 1 minus the spread around the likeliest level, relative to a uniform distribution's."""
    probabilities, n = list(given.values()), len(given)
    top = probabilities.index(max(probabilities))
    spread = sum(p * abs(level - top) for level, p in enumerate(probabilities))
    uniform_spread = sum(abs(level - (n - 1) / 2) for level in range(n)) / n
    return max(0.0, 1 - spread / uniform_spread) if uniform_spread else 1.0


def _noul(yes: Any, prediction: Prediction) -> Answer:
    return {"type": "noul", "noul": float(prediction.probabilities.get(yes, 0.0))}
