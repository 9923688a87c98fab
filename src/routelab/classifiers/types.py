"""The registry of classifier types: how each is built, and what other code may know about it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from routelab.classifiers.base import Classifier
from routelab.classifiers.decisions import Decisions
from routelab.classifiers.heuristic import Heuristic
from routelab.classifiers.judges import CapabilityJudge, CustomJudge, EscalationJudge
from routelab.classifiers.llm import Llm
from routelab.classifiers.local import MODEL, Local
from routelab.classifiers.onnx import OnnxClassifier, is_onnx
from routelab.classifiers.python import PythonClassifier
from routelab.classifiers.scores import ScoringLlm, SequenceClassifier
from routelab.config.classifiers import Entry, LlmEntry, LocalEntry
from routelab.config.loader import Config
from routelab.config.routers import RewriteGuardrail, UnpinGuardrail
from routelab.core.errors import ConfigError, suggest
from routelab.core.interface import command
from routelab.core.verdict import SET_AXES, label_key


def _llm(entry: LlmEntry, config: Config) -> Classifier:
    return (ScoringLlm if entry.config.reply == "scores" else Llm)(entry, config)


def _local(entry: LocalEntry, config: Config) -> Classifier:
    is_trained_here = (entry.name, MODEL) in config.objects or not is_onnx(entry, config)
    return (Local if is_trained_here else OnnxClassifier)(entry, config)


class Traits(NamedTuple):
    """What code outside this package may know about a type. The defaults describe a paid call."""

    is_free: bool = False
    """It makes no call."""
    uses_keywords: bool = False
    is_trained: bool = False
    """It runs a trained model in this process, which may have a threshold of its own."""
    can_strip: bool = True
    """`strip` in its config changes what it reads of a prompt."""
    is_judge: bool = False
    """A router reads its verdict, and holds it to a cut-off of its own."""
    classified_by: str = "ai"
    """What a decision calls it."""


_PAID = Traits()
_KEYWORDS = Traits(is_free=True, uses_keywords=True)

TYPES: dict[str, tuple[Callable[[Any, Config], Classifier], Traits]] = {
    "heuristic": (Heuristic, _KEYWORDS._replace(classified_by="keyword")),
    "capability_detector": (Heuristic, _KEYWORDS),
    "llm": (_llm, _PAID),
    "decisions": (Decisions, _PAID),
    "local": (
        _local,
        Traits(is_free=True, is_trained=True, can_strip=False, classified_by="local"),
    ),
    "python": (PythonClassifier, Traits(is_free=True, classified_by="local")),
    "sequence_classifier": (SequenceClassifier, _PAID),
    "capability_judge": (CapabilityJudge, Traits(is_judge=True)),
    "custom_judge": (CustomJudge, Traits(is_judge=True)),
    "escalation_judge": (EscalationJudge, Traits(can_strip=False, is_judge=True)),
}


def traits_of(type_name: str | None) -> Traits:
    """Look up a type's traits. An unknown type, as in an imported log, counts as a paid call."""
    return TYPES[type_name][1] if type_name in TYPES else _PAID


def build_classifier(entry: Entry, config: Config) -> Classifier:
    build, _ = TYPES[entry.type]
    classifier = build(entry, config)
    reader, classifier.spellings = config.settings.reader, config.spellings
    # A local model also keeps the wrappings that were passed over when it was trained.
    added = tuple(dict.fromkeys([*reader.added, *classifier.prepare.reader.added]))
    classifier.prepare = replace(classifier.prepare, reader=replace(reader, added=added))
    classifier.rewrites = [
        guardrail.config.model_dump(exclude_defaults=True)
        for guardrail in config.settings.guardrails.pre
        if (isinstance(guardrail, UnpinGuardrail) and guardrail.config.strip)
        or (
            isinstance(guardrail, RewriteGuardrail)
            and guardrail.config.action != "block"
            and set(guardrail.config.where) != {"system"}
        )
    ]
    for key, axes, find_problem in (
        ("correction", classifier.corrections, _correction_problem),
        ("threshold", classifier.thresholds, _threshold_problem),
    ):
        for axis in axes:
            problem: str | None = f"is not an axis of {entry.name}"
            if axis not in classifier.axes or (problem := find_problem(classifier, axis)):
                place = (*config.place_of(entry.name), "config", key, axis)
                raise ConfigError(config.document.describe(place, f"{problem}."))
    if classifier.corrections:
        _ = classifier.correctors  # Built now, so that no request waits for NumPy to load.
    return classifier


def why_uncorrectable(
    type_name: str | None, axis: str, classifier: Classifier | None = None
) -> str | None:
    """Say why a classifier can have no correction on an axis, or return None if it can."""
    if axis in SET_AXES:
        return f"{axis} holds a set of labels, whose probabilities are of separate questions"
    if traits_of(type_name).is_trained and not isinstance(classifier, OnnxClassifier):
        return f"a local model learns from labels, and is calibrated, by {command('train')}"
    if traits_of(type_name).is_judge:
        return f"a judge's cut-off belongs to its router, which {command('tune routes')} tunes"
    return None


def _correction_problem(classifier: Classifier, axis: str) -> str | None:
    correction, answers = classifier.corrections[axis], classifier.answers_on(axis)
    if why := why_uncorrectable(classifier.type, axis, classifier):
        return f"cannot be applied: {why}"
    if stale := _stale(classifier, correction.version, "tune calibration"):
        return stale
    for label in correction.bias if answers else ():
        if label_key(label) not in answers:
            hint = suggest(label, answers.values(), "labels").removesuffix(".")
            return f'has "{label}", which {classifier.name} cannot answer. {hint}'
    return None


def _threshold_problem(classifier: Classifier, axis: str) -> str | None:
    threshold, correction = classifier.thresholds[axis], classifier.corrections.get(axis)
    if stale := _stale(classifier, threshold.version, "tune threshold"):
        return stale
    is_tuned = threshold.version or threshold.model_version or threshold.correction
    if is_tuned and threshold.correction != (correction and correction.id):
        then = "a correction that has since changed" if correction else "a correction that is gone"
        return (
            f"was measured with {then if threshold.correction else 'no correction'}, so it does not "
            f"fit the confidence of {classifier.name} now. Remove it, and run "
            f"{command('tune threshold')} again"
        )
    return None


def _stale(classifier: Classifier, version: str | None, tuner: str) -> str | None:
    if not classifier.is_loaded or version in (None, classifier.version):
        return None
    return (
        f"was measured on version {version} of {classifier.name}, which has since "
        f"changed to {classifier.version}. Remove it, and run {command(tuner)} again"
    )
