"""A local model's answers in the System One protocol."""

from collections.abc import Callable, Mapping
from typing import Any

from routelab.gateway.http import HttpError
from routelab.gateway.questions import Match, Matcher
from routelab.learn.model import Prediction
from routelab.providers.wire import dig

MAX_QUESTIONS = 400

Answerer = Callable[[Prediction], dict[str, Any] | None]


def plan(matcher: Matcher, questions: Any) -> dict[str, tuple[str, Answerer]]:
    """For each question that the model was trained for, its axis and how to word the answer."""
    if not isinstance(questions, dict) or not 0 < len(questions) <= MAX_QUESTIONS:
        raise HttpError(422, f'"questions" must be a map of 1 to {MAX_QUESTIONS} questions')
    planned: dict[str, tuple[str, Answerer]] = {}
    for name, question in questions.items():
        kind, criteria = dig(question, "type"), dig(question, "criteria")
        if kind == "choice" and isinstance(criteria, dict):
            if match := matcher.choice(name, criteria):
                planned[name] = match.axis, _choice(match)
        elif kind == "score" and isinstance(criteria, list) and None not in criteria:
            if match := matcher.score(name, criteria):
                planned[name] = match.axis, _score(match, criteria)
        elif kind == "noul":
            if found := matcher.noul(name, question.get("instructions")):
                planned[name] = found[0], _noul(found[1])
        else:
            raise HttpError(
                422,
                f'the question "{name[:100]}" must be a choice with a map of criteria, a score '
                f"with a list of them, or a noul",
            )
    return planned


def _choice(match: Match) -> Answerer:
    def answer(prediction: Prediction) -> dict[str, Any] | None:
        if (given := match.distribution(prediction)) is None:
            return None
        best, even = max(given, key=given.__getitem__), 1 / len(given)
        # The vendor's formula, so that the number means here what it meant there.
        confidence = (given[best] - even) / (1 - even) if len(given) > 1 else 1.0
        return {"type": "choice", "choice": best, "confidence": confidence, "probabilities": given}

    return answer


def _score(match: Match, levels: list[Any]) -> Answerer:
    def answer(prediction: Prediction) -> dict[str, Any] | None:
        if (given := match.distribution(prediction)) is None:
            return None
        legend = dict(zip(given, levels, strict=True))
        score = sum(index * p for index, p in enumerate(given.values()))
        return {
            "type": "score",
            "score": score,
            "confidence": score_confidence(given),
            "legend": legend,
            "probabilities": given,
        }

    return answer


def score_confidence(given: Mapping[str, float]) -> float:
    """One less the spread around the likeliest level, as a share of an even distribution's."""
    chances = list(given.values())
    top = chances.index(max(chances))
    even = sum(abs(index - (len(chances) - 1) / 2) for index in range(len(chances))) / len(chances)
    return (
        max(0.0, 1 - sum(p * abs(index - top) for index, p in enumerate(chances)) / even)
        if even
        else 1.0
    )


def _noul(label: Any) -> Answerer:
    return lambda prediction: {
        "type": "noul",
        "noul": float(prediction.probabilities.get(label, 0.0)),
    }
