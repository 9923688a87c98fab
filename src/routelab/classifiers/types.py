"""From a config's `type` to its classifier."""

from collections.abc import Callable
from typing import Any

from routelab.classifiers.base import Classifier
from routelab.classifiers.decisions import Decisions
from routelab.classifiers.heuristic import Heuristic
from routelab.classifiers.judges import CapabilityJudge, CustomJudge, EscalationJudge
from routelab.classifiers.llm import Llm
from routelab.classifiers.local import Local
from routelab.classifiers.onnx import OnnxClassifier, is_onnx
from routelab.classifiers.scores import ScoringLlm, SequenceClassifier
from routelab.config.classifiers import Entry, LlmEntry, LocalEntry
from routelab.config.loader import Config
from routelab.config.routers import RewriteGuardrail, UnpinGuardrail
from routelab.core.errors import ConfigError


def _llm(entry: LlmEntry, config: Config) -> Classifier:
    return (ScoringLlm if entry.config.reply == "scores" else Llm)(entry, config)


def _local(entry: LocalEntry, config: Config) -> Classifier:
    return (OnnxClassifier if is_onnx(entry, config) else Local)(entry, config)


TYPES: dict[str, Callable[[Any, Config], Classifier]] = {
    "heuristic": Heuristic,
    "capability_detector": Heuristic,
    "llm": _llm,
    "decisions": Decisions,
    "local": _local,
    "sequence_classifier": SequenceClassifier,
    "capability_judge": CapabilityJudge,
    "custom_judge": CustomJudge,
    "escalation_judge": EscalationJudge,
}


def build_classifier(entry: Entry, config: Config) -> Classifier:
    classifier = TYPES[entry.type](entry, config)
    classifier.rewrites = [
        it.config.model_dump(exclude_defaults=True)
        for it in config.settings.guardrails.pre
        if (isinstance(it, UnpinGuardrail) and it.config.strip)
        or (
            isinstance(it, RewriteGuardrail)
            and it.config.action != "block"
            and set(it.config.where) != {"system"}
        )
    ]
    for axis, threshold in classifier.thresholds.items():
        problem = None
        if axis not in classifier.axes:
            problem = f"is not an axis of {entry.name}"
        elif threshold.version not in (None, classifier.version):
            problem = (
                f"was measured on version {threshold.version} of {entry.name}, which has since "
                f"changed to {classifier.version}. Remove it, and run `routelab tune threshold` again"
            )
        if problem:
            place = (*config.place_of(entry.name), "config", "threshold", axis)
            raise ConfigError(config.document.describe(place, f"{problem}."))
    return classifier
