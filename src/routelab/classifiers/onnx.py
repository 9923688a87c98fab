"""`local`, where the folder holds an ONNX sequence classifier that was trained elsewhere."""

from pathlib import Path
from typing import Any

from routelab.classifiers.base import Classifier, Judgement, preparation_of
from routelab.classifiers.scores import current_text, top_verdict
from routelab.config.classifiers import LocalEntry
from routelab.config.loader import MODEL_FILE, Config, model_folder
from routelab.core.errors import ConfigError, ModelError
from routelab.core.request import Request
from routelab.core.verdict import DEFAULT_AXIS, Outcome

_GRAPH_PLACES = ("model.onnx", "onnx/model.onnx")


def _graph_in(folder: Path) -> Path | None:
    return next((folder / place for place in _GRAPH_PLACES if (folder / place).is_file()), None)


def is_onnx(entry: LocalEntry, config: Config) -> bool:
    """A folder that routelab trained may hold a graph too: its encoder."""
    folder = model_folder(entry.config.model_path, config.path)
    return not (folder / MODEL_FILE).exists() and bool(entry.config.labels or _graph_in(folder))


class OnnxClassifier(Classifier):
    """Without its folder it loads and fails on every request, so that rules can still be tried."""

    def __init__(self, entry: LocalEntry, config: Config) -> None:
        options, axis = entry.config, entry.axis or DEFAULT_AXIS
        super().__init__(entry, [axis], preparation_of(options, default=None))
        folder = model_folder(options.model_path, config.path)
        self._absence = f"{options.model_path} holds no {' or '.join(_GRAPH_PLACES)}"
        self._graph, self._labels = None, options.labels

        def located(key: str, problem: str) -> str:
            return config.document.describe((*config.place_of(entry.name), "config", key), problem)

        if len(set(self._labels)) < len(self._labels):
            raise ConfigError(located("labels", "has a label twice."))
        if (file := _graph_in(folder)) is None:
            advice = f"cannot be run, so {entry.name} fails on every request: {self._absence}."
            config.advice.append(located("model_path", advice))
        else:
            from routelab.classifiers.onnx_graph import OnnxGraph  # It loads onnxruntime.

            try:
                graph = self._graph = OnnxGraph(folder, file)
            except ModelError as error:
                raise ConfigError(located("model_path", f"cannot be loaded. {error}")) from None
            if graph.multi_label:
                problem = "is a multi-label model, whose scores are not one distribution."
                raise ConfigError(located("model_path", problem))
            self._labels = options.labels or graph.labels
            if len(set(self._labels)) != len(graph.labels):
                problem = f"must name the model's {len(graph.labels)} classes, in their order."
                raise ConfigError(located("labels", problem))
            if self._labels != graph.labels and sorted(self._labels) == sorted(graph.labels):
                advice = f"is in another order than the model's own: {', '.join(graph.labels)}."
                config.advice.append(located("labels", advice))
        self.offers = {axis: tuple(self._labels)} | {
            other: labels for other, labels in self.offers.items() if other != axis
        }
        self.rubrics = {axis: {"kind": "choice", "labels": dict.fromkeys(self._labels, "")}}

    def _settings(self) -> dict[str, Any]:
        return {"model": self._graph and self._graph.fingerprint, "labels": self._labels}

    def read(self, request: Request) -> str:
        return current_text(self.prepare, request)

    def _judge_text(self, request: Request) -> Judgement:
        if self._graph is None:
            return self._failed(self._absence)
        if not (text := self.read(request)):
            return self._nothing_to_read()
        try:
            scores = self._graph.probabilities(text)
        except Exception as error:  # onnxruntime has no base class for its errors.
            return self._failed(f"the model failed with {type(error).__name__}")
        verdict = top_verdict(self, dict(zip(self._labels, scores, strict=True)))
        verdict.model_version = self._graph.fingerprint
        return Judgement([verdict])

    def _failed(self, reason: str) -> Judgement:
        return Judgement([self.verdict(self.axes[0], Outcome.FAILED, rationale=reason)])
