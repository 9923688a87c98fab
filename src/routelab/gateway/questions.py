"""Matches a caller's question to a trained axis. A question that fits none is never guessed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from routelab.classifiers.local import ESCAPE_LABELS, RUBRICS
from routelab.classifiers.remote import ESCAPE_DESCRIPTION
from routelab.core.verdict import NOTHING_FITS, denial_of, label_key
from routelab.learn.model import LocalModel, Prediction

_ESCAPE_NAMES = frozenset({*NOTHING_FITS, "unknown", "none of the above"})
_YES_OR_NO = frozenset({"yes", "no", "true", "false", "0", "1", *_ESCAPE_NAMES})
_LISTED = re.compile(r"^- (.+?)(?:: (.*))?$", re.MULTILINE)
_STANDS_FOR = re.compile(rf"{ESCAPE_DESCRIPTION} \(this means (.+)\)\.")


@dataclass(frozen=True)
class Match:
    axis: str
    options: dict[str, Any]
    """Each of the question's options with the model's label for it, or None for an extra escape."""

    def distribution(self, prediction: Prediction) -> dict[str, float] | None:
        """Over the question's options, or None if the model's answer is not among them."""
        if prediction.value not in self.options.values():
            return None
        given = {
            option: float(prediction.probabilities.get(label, 0.0))
            for option, label in self.options.items()
        }
        total = sum(given.values())
        return {option: p / total for option, p in given.items()}


def escape_among(options: Mapping[str, Any]) -> str | None:
    """Return the option that means "none of these fits", if the question has one."""
    return next((name for name in options if _is_escape(name, options[name])), None)


def _is_escape(name: str, description: Any) -> bool:
    return label_key(name) in _ESCAPE_NAMES or str(description).startswith(ESCAPE_DESCRIPTION)


class Matcher:
    def __init__(self, model: LocalModel) -> None:
        self._axes = model.axes
        self._escapes = model.preparation.get(ESCAPE_LABELS, {})
        self._rubrics = model.preparation.get(RUBRICS, {})
        self._labels = {
            name: {label_key(str(label)): label for label in axis.labels}
            for name, axis in model.axes.items()
        }

    def choice(self, name: str, options: Mapping[str, Any], wording: str = "") -> Match | None:
        """Find the axis with these options, in any order and case, give or take one escape."""
        axes = [
            axis
            for axis, labels in self._labels.items()
            if not labels.keys() <= _YES_OR_NO or self._is_about(axis, name, options, wording)
        ]
        return self._only(name, [self._fit_choice(axis, options) for axis in axes])

    def _is_about(self, axis: str, name: str, options: Mapping[str, Any], wording: str) -> bool:
        """Any question may offer yes and no, so its name or its wording must tell which it is."""
        rubric = self._rubrics.get(axis, {})
        taught = {label_key(label): text for label, text in rubric.items() if text}
        offered = {label_key(option): text for option, text in options.items()}
        return (
            label_key(name) == axis
            or re.search(rf"(?<!\w){re.escape(axis)}(?!\w)", wording, re.IGNORECASE) is not None
            or any(offered.get(label) == taught[label] for label in taught.keys() - _ESCAPE_NAMES)
        )

    def score(self, name: str, levels: Sequence[Any]) -> Match | None:
        """A level is sent as its description, or as its name if it has none."""
        found = []
        for axis, labels in self._labels.items():
            rubric = self._rubrics.get(axis, {})
            known = {
                label_key(text): labels.get(label_key(label))
                for label, text in rubric.items()
                if text
            }
            known |= {label_key(label): None for label in rubric} | labels
            keys = [label_key(str(level)) for level in levels]
            numbers = [str(index) for index in range(len(levels))]
            if label_key(name) == axis and set(labels) == set(numbers):
                keys = numbers  # Its labels are the positions themselves.
            if len(set(keys) & known.keys()) == len(keys):  # All are known, and none is repeated.
                options = {number: known[key] for number, key in zip(numbers, keys, strict=True)}
                if set(labels.values()) <= set(options.values()):
                    found.append(Match(axis, options))
        return self._only(name, found)

    def noul(self, name: str, instructions: Any) -> tuple[str, Any] | None:
        """Find the axis of a yes-or-no question by name or wording, and its label for yes."""
        found = []
        for axis, labels in self._labels.items():
            rubric, is_tags = self._rubrics.get(axis, {}), self._axes[axis].kind == "tags"
            asked = {label_key(label) for label in rubric if rubric[label] == instructions}
            for key, label in labels.items():
                is_yes = is_tags or labels.keys() == {key, label_key(denial_of(key))}
                by_name = label_key(name) == key or (label_key(name) == axis and not is_tags)
                if is_yes and (by_name or (instructions and key in asked)):
                    found.append((axis, label))
        return found[0] if len(found) == 1 else None

    def prompt(self, system: str) -> Match | None:
        """Match the options in an `llm` classifier's prompt, which are the last list in it."""
        lists = [found for part in system.split("\n\n") if (found := _LISTED.findall(part))]
        last = self._listed(lists[-1] if lists else [], system)
        return last or self._listed(_LISTED.findall(system), system)

    def _listed(self, lines: Sequence[tuple[str, str]], system: str) -> Match | None:
        options: dict[str, str] = {}
        for name, description in lines:
            if stands_for := _STANDS_FOR.fullmatch(description):
                options[stands_for[1]] = ESCAPE_DESCRIPTION
            else:
                options.setdefault(name, description)
        return self.choice("", options, system)

    def _fit_choice(self, axis: str, options: Mapping[str, Any]) -> Match | None:
        labels, keys = self._labels[axis], {option: label_key(option) for option in options}
        asked = set(keys.values())
        if self._axes[axis].kind == "tags" or len(asked) < len(keys) or asked.isdisjoint(labels):
            return None
        missing = [label for key, label in labels.items() if key not in asked]
        extra = [option for option, key in keys.items() if key not in labels]
        escapes = [option for option in extra if _is_escape(option, options[option])]
        # The teacher's rubric may have labels that no training text had.
        rubric = set(map(label_key, self._rubrics.get(axis, ())))
        unknown = [option for option in extra if keys[option] not in rubric]
        if len(unknown) > 1 or len(missing) > 1 or not set(unknown) <= set(escapes):
            return None
        for label in missing:
            if label != self._escapes.get(axis) and label_key(str(label)) not in _ESCAPE_NAMES:
                return None
        paired = {option: labels.get(key) for option, key in keys.items()}
        return Match(axis, paired | dict(zip(escapes, missing, strict=False)))

    @staticmethod
    def _only(name: str, candidates: Sequence[Match | None]) -> Match | None:
        """Where several axes have the same options, only the question's name can tell them apart."""
        fitting = [match for match in candidates if match is not None]
        if len(fitting) > 1:
            fitting = [match for match in fitting if match.axis == label_key(name)]
        return fitting[0] if fitting else None
