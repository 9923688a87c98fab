"""The registry of classifier types: how each is built, and what other code may know about it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from routelab.classifiers.base import Classifier
from routelab.classifiers.decisions import Decisions
from routelab.classifiers.heuristic import Heuristic
from routelab.classifiers.judges import CapabilityJudge, CustomJudge, EscalationJudge
from routelab.classifiers.llm import Llm
from routelab.classifiers.local import Local
from routelab.classifiers.onnx import OnnxClassifier, is_onnx
from routelab.classifiers.python import PythonClassifier
from routelab.classifiers.scores import ScoringLlm, SequenceClassifier
from routelab.config.classifiers import Entry, LlmEntry, LocalEntry
from routelab.config.loader import Config
from routelab.config.routers import RewriteGuardrail, UnpinGuardrail
from routelab.core.errors import ConfigError
from routelab.core.interface import command


def _llm(entry: LlmEntry, config: Config) -> Classifier:
    return (ScoringLlm if entry.config.reply == "scores" else Llm)(entry, config)


def _local(entry: LocalEntry, config: Config) -> Classifier:
    return (OnnxClassifier if is_onnx(entry, config) else Local)(entry, config)


class Traits(NamedTuple):
    """What code outside this package may know about a type. The defaults describe a paid call."""

    is_free: bool = False
    """It makes no call."""
    uses_keywords: bool = False
    is_trained: bool = False
    """It runs a trained model in this process, which may have a threshold of its own."""
    can_strip: bool = True
    """`strip` in its config changes what it reads of a prompt."""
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
    "capability_judge": (CapabilityJudge, _PAID),
    "custom_judge": (CustomJudge, _PAID),
    "escalation_judge": (EscalationJudge, Traits(can_strip=False)),
}


def traits_of(type_name: str | None) -> Traits:
    """Look up a type's traits. An unknown type, as in an imported log, counts as a paid call."""
    return TYPES[type_name][1] if type_name in TYPES else _PAID


def build_classifier(entry: Entry, config: Config) -> Classifier:
    build, _ = TYPES[entry.type]
    classifier = build(entry, config)
    reader = config.settings.reader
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
    for axis, threshold in classifier.thresholds.items():
        problem = None
        if axis not in classifier.axes:
            problem = f"is not an axis of {entry.name}"
        elif classifier.is_loaded and threshold.version not in (None, classifier.version):
            problem = (
                f"was measured on version {threshold.version} of {entry.name}, which has since "
                f"changed to {classifier.version}. Remove it, and run {command('tune threshold')} again"
            )
        if problem:
            place = (*config.place_of(entry.name), "config", "threshold", axis)
            raise ConfigError(config.document.describe(place, f"{problem}."))
    return classifier
