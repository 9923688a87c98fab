"""`local`: a model trained by routelab, run in this process."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from routelab.classifiers.base import Classifier, Judgement
from routelab.config.classifiers import LocalEntry
from routelab.config.loader import Config, model_folder
from routelab.core.errors import ConfigError, ModelError, suggest
from routelab.core.hashing import text_fingerprint
from routelab.core.preparation import Preparation
from routelab.core.request import Request
from routelab.core.verdict import DEFAULT_AXIS, Outcome, Reason, Verdict, label_key

if TYPE_CHECKING:
    from routelab.learn.model import LocalModel, Prediction

MODEL = "model"
"""The key under which `Config.objects` hands over a model that is not saved yet."""
ESCAPE_LABELS = "escape_labels"
"""The key under which a model's preparation record names, by axis, the label that means "none fits"."""
DENIALS = "denials"
"""The key for the answers that mean "no" to a yes-or-no question, which leave their axis open."""
RUBRICS, TEACHERS = "rubrics", "teachers"
"""The keys for the descriptions of its labels, and for the classifier that it learnt from."""
CALLS, SYNONYMS = "calls", "synonyms"
"""The keys for the classifier that it stands in for, and for that one's other names for a label."""


class Timed(NamedTuple):
    predictions: "dict[str, Prediction]"
    seconds: float


Predict = Callable[["LocalModel", list[str], list[str]], list[Timed]]
"""Gets a model's answers on many texts, for the named axes."""


def predict_here(model: "LocalModel", texts: list[str], axes: list[str]) -> list[Timed]:
    # Processor time, since a batch uses every core and a request in service gets one.
    started = time.process_time()
    answers = model.classify_batch(texts, axes)
    seconds = (time.process_time() - started) / max(len(texts), 1)
    return [
        Timed({axis: answers[axis][row] for axis in axes}, seconds) for row in range(len(texts))
    ]


class Local(Classifier):
    def __init__(self, entry: LocalEntry, config: Config) -> None:
        from routelab.learn.model import LocalModel  # Only configs that use it pay for NumPy.

        place = ("classifiers", config.settings.classifiers.index(entry))
        try:
            self._model: LocalModel = config.objects.get((entry.name, MODEL)) or LocalModel.load(
                model_folder(entry.config.model_path, config.path)
            )
        except ModelError as error:
            problem = f"cannot be loaded. {error}"
            where = (*place, "config", "model_path")
            raise ConfigError(config.document.describe(where, problem)) from None

        trained = {label_key(axis): axis for axis in self._model.axes}
        # Each axis of this classifier, with the name that the model has for it.
        self._model_axes = trained
        if entry.axis in trained:
            self._model_axes = {entry.axis: trained[entry.axis]}
        elif len(trained) == 1 and not self._model.preparation:
            # A model fitted in Python has an axis with no name of its own.
            self._model_axes = {entry.axis or DEFAULT_AXIS: next(iter(self._model.axes))}
        elif entry.axis is not None:
            hint = suggest(entry.axis, trained, "axes of the model")
            problem = f'is "{entry.axis}", which the model was not trained for. {hint}'
            raise ConfigError(config.document.describe((*place, "axis"), problem))

        super().__init__(entry, self._model_axes, Preparation.from_json(self._model.preparation))
        self._recent: OrderedDict[int, dict[str, Prediction]] = OrderedDict()
        self._cache_size = config.settings.routing.classifier_cache
        self._escapes = self._model.preparation.get(ESCAPE_LABELS, {})
        # A model spells labels as the store did, and rules match the config's spelling exactly.
        self._spelled = {
            axis: {
                label: config.spellings.get(axis, {}).get(label_key(str(label)), str(label))
                for label in self._model.axes[own].labels
            }
            for axis, own in self._model_axes.items()
        }
        self.offers = {axis: tuple(names.values()) for axis, names in self._spelled.items()} | {
            axis: labels for axis, labels in self.offers.items() if axis not in self._model_axes
        }
        denials = self._model.preparation.get(DENIALS, {})
        self.denials = frozenset(
            (axis, self._spelled[axis].get(value, value))
            for axis, own in self._model_axes.items()
            for value in denials.get(own, ())
        )
        for key in sorted(entry.config.model_fields_set & {"max_input_chars", "strip", "turn"}):
            problem = "is ignored: a model reads its input as it did in training."
            config.advice.append(config.document.describe((*place, "config", key), problem))

    def _settings(self) -> dict[str, Any]:
        return {"model": self._model.version, "axes": self._model_axes}

    def under_threshold(self, verdict: Verdict) -> Verdict:
        """Apply the config's threshold or else the model's own, whichever the verdict came under."""
        if verdict.value is None or verdict.reason_code is not None:
            return super().under_threshold(verdict)
        model_axis = self._model_axes.get(verdict.axis, "")
        outcome = self._outcome(model_axis, verdict.value)
        if verdict.axis in self.thresholds:
            return super().under_threshold(replace(verdict, outcome=outcome, rationale=None))
        if verdict.model_version != self._model.version:
            return verdict
        if (verdict.confidence or 0.0) < self._model.axes[model_axis].threshold:
            outcome = Outcome.DECLINED
        return replace(verdict, outcome=outcome)

    def _outcome(self, model_axis: str, value: object) -> Outcome:
        escape = self._escapes.get(model_axis)
        escapes = escape is not None and label_key(str(value)) == label_key(escape)
        return Outcome.ESCAPED if escapes else Outcome.ANSWERED

    def _judge_text(self, request: Request) -> Judgement:
        text = self.read(request)
        if not text:
            return self._nothing_to_read()
        key = text_fingerprint(text)
        predictions = self._model.classify_axes(text, self._model_axes.values())
        return self._judgement(key, self._remember(key, predictions))

    @property
    def has_unseen_answers(self) -> bool:
        return all(self._model.axes[axis].unseen for axis in self._model_axes.values())

    @property
    def is_binary(self) -> bool:
        axes = (self._model.axes[axis] for axis in self._model_axes.values())
        return all(len(axis.labels) == 2 and axis.kind != "tags" for axis in axes)

    def judge_unseen(self, request: Request) -> Judgement | None:
        """Judge a training text as if the model had not learnt from it. None for any other text."""
        if (self._matchers and self._matches(request)) or not (text := self.read(request)):
            return None
        key, predictions, fair = text_fingerprint(text), {}, set()
        for axis, name in self._model_axes.items():
            model = self._model.axes[name]
            if model.unseen and (answer := model.unseen.find(key)):
                predictions[name] = model.decide_unseen(answer)
                if not answer.estimated:
                    fair.add(axis)
        if not predictions:
            return None
        if new := [name for name in self._model_axes.values() if name not in predictions]:
            predictions |= self._model.classify_axes(text, new)
        judgement = self._timed(self._judgement(key, predictions), 0.0)
        for verdict in judgement.verdicts:
            verdict.in_sample &= verdict.axis not in fair
        return judgement

    def usual_ms(self, request: Request) -> float:
        return self._model.usual_ms([self.read(request)])

    @property
    def model_version(self) -> str:
        return self._model.version

    def judge_quickly(self, request: Request) -> Judgement | None:
        started = time.perf_counter()
        if self._matchers or not (text := self.read(request)):
            return None
        if (predictions := self._recent.get(key := text_fingerprint(text))) is None:
            predictions = self._model.classify_quickly(text, self._model_axes.values())
            if predictions is None:
                return None
            self._remember(key, predictions)
        return self._timed(self._judgement(key, predictions), time.perf_counter() - started)

    def _remember(self, key: int, predictions: "dict[str, Prediction]") -> "dict[str, Prediction]":
        """Cache for `judge_quickly`, since each turn of a conversation has the same first message."""
        if self._cache_size:
            self._recent[key] = predictions
        if len(self._recent) > self._cache_size:
            self._recent.popitem(last=False)
        return predictions

    @property
    def bounds(self) -> dict[str, dict[str, Any]]:
        """A threshold in the config voids the certificate of the model's own."""
        calls = self._model.preparation.get(CALLS) or self._model.preparation.get(TEACHERS, {})
        return {
            axis: {
                "at_most": model.max_error,
                "on": model.bound_on,
                "teacher": calls.get(own),
                "max_disagreement": model.max_error
                if model.bound_on == "disagreement"
                else model.facts.get("max_disagreement"),
            }
            for axis, own in self._model_axes.items()
            if (model := self._model.axes[own]).certified and axis not in self.thresholds
        }

    def own_name(self, axis: str, label: str) -> str:
        synonyms = self._model.preparation.get(SYNONYMS, {}).get(self._model_axes.get(axis), {})
        return str(synonyms.get(label_key(label), label))

    def judge_all(self, requests: Sequence[Request], predict: Predict) -> list[Judgement]:
        """What `judge` gives for each request, with the model's work done in one batch."""
        texts = [
            "" if self._matchers and self._matches(request) else self.read(request)
            for request in requests
        ]
        distinct = [text for text in dict.fromkeys(texts) if text]
        timed = predict(self._model, distinct, list(self._model_axes.values()))
        answers = dict(zip(distinct, timed, strict=True))
        judgements = []
        for request, text in zip(requests, texts, strict=True):
            if answer := answers.get(text):
                judgement = self._judgement(text_fingerprint(text), answer.predictions)
                judgements.append(self._timed(judgement, answer.seconds))
            else:
                judgements.append(self.judge(request) or self._nothing_to_read())
        return judgements

    def _judgement(self, fingerprint: int, predictions: "dict[str, Prediction]") -> Judgement:
        verdicts = []
        for axis, model_axis in self._model_axes.items():
            prediction, spelled = predictions[model_axis], self._spelled[axis]
            outcome = self._outcome(model_axis, prediction.value)
            verdicts.append(
                self.verdict(
                    axis,
                    Outcome.DECLINED if prediction.declined else outcome,
                    value=spelled.get(prediction.value) or str(prediction.value),
                    confidence=prediction.confidence,
                    probabilities={
                        spelled[label]: p for label, p in prediction.probabilities.items()
                    },
                    model_version=self._model.version,
                    rationale=prediction.reason,
                    reason_code=Reason.UNFAMILIAR if prediction.unfamiliar else None,
                    in_sample=fingerprint in self._seen[model_axis],
                )
            )
        # The model's own threshold shows in a stored verdict, so the one that replaces it must too.
        return Judgement(list(map(self.under_threshold, verdicts)) if self.thresholds else verdicts)

    @cached_property
    def _seen(self) -> dict[str, frozenset[int]]:
        seen = self._model.seen
        return {axis: frozenset(seen[axis].tolist()) for axis in self._model_axes.values()}
