"""`python`: the user's own function or scikit-learn classifier, run in this process."""

import inspect
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from importlib import import_module, invalidate_caches
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from routelab.classifiers.base import Classifier, Judgement, preparation_of
from routelab.classifiers.fingerprint import fingerprint
from routelab.classifiers.python_answers import Answer, BadAnswerError, ask, is_usable
from routelab.config.classifiers import PythonEntry, find_label
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.hashing import version_hash
from routelab.core.redaction import Redactor, secrets_in_environment
from routelab.core.request import Request
from routelab.core.verdict import DEFAULT_AXIS, SET_AXES, Outcome

_LONGEST_REASON = 300


class PythonClassifier(Classifier):
    def __init__(self, entry: PythonEntry, config: Config) -> None:
        options, axis = entry.config, entry.axis or DEFAULT_AXIS
        super().__init__(entry, [axis], preparation_of(options, default=None))
        self.timeout, self._escape = options.timeout, options.escape
        self._labels = list(options.labels)
        self.last_error: Exception | None = None
        self._identity: dict[str, Any] = {}
        self._trained_on: frozenset[str] = frozenset()
        if options.labels:
            rubric = {"kind": "choice", "labels": options.labels, "escape": options.escape}
            self.rubrics = {axis: rubric}
        self.is_loaded = config.imports_code
        if self.is_loaded:
            self._load(entry, config)

    def _load(self, entry: PythonEntry, config: Config) -> None:
        options, name = entry.config, say.name(self.name)
        self._model = _resolve(entry, "callable", config)
        if not is_usable(self._model) or inspect.iscoroutinefunction(self._model):
            raise ConfigError(
                f"{name} cannot classify. Give a plain function that takes a list of texts, "
                f"or a fitted classifier, and not this {type(self._model).__name__}."
            )
        if options.trained_on is not None:
            self._trained_on = _texts(_resolve(entry, "trained_on", config), name)
        found = fingerprint(self._model, options.callable.partition(":")[0].partition(".")[0])
        self.has_unknown_training = found.is_fitted and options.trained_on is None
        code = found.digest
        if options.version is not None:
            code = f"{self.name}@{options.version}"
        elif found.unreadable:
            code = uuid4().hex
            config.advice.append(
                f"{name} holds objects in which a change cannot be seen "
                f"({', '.join(sorted(found.unreadable))}), so it counts as new each time it is "
                "loaded. To reuse its verdicts, give it a `version`."
            )
        self._identity = {"code": code, "trained_on": version_hash(sorted(self._trained_on))}

    def _settings(self) -> dict[str, Any]:
        return self._identity | {"labels": self._labels, "escape": self._escape}

    def _judge_text(self, request: Request) -> Judgement:
        if not (text := self.read(request)):
            return self._nothing_to_read()
        return self._judgement(request, text, self._ask([text])[0][0])

    def judge_all(self, requests: Sequence[Request]) -> list[Judgement]:
        """Return what `judge` gives for each request, with one call for all of them."""
        texts = [
            "" if self._matchers and self._matches(request) else self.read(request)
            for request in requests
        ]
        distinct = [text for text in dict.fromkeys(texts) if text]
        answers = dict(zip(distinct, self._ask(distinct) if distinct else [], strict=True))
        return [
            self._timed(self._judgement(request, text, answers[text][0]), answers[text][1])
            if text
            else self.judge(request) or self._nothing_to_read()
            for request, text in zip(requests, texts, strict=True)
        ]

    def _ask(self, texts: list[str]) -> list[tuple[Answer | str, float]]:
        """Return each text's answer or the reason for its failure, and its share of the time."""
        started = time.perf_counter()
        answers: Sequence[Answer | str]
        try:
            answers = ask(self._model, texts, self._labels, self.axes[0] in SET_AXES)
        except Exception as error:  # The user's code may raise anything.
            if len(texts) > 1:  # One text that it cannot take must not fail the others.
                return [timed for text in texts for timed in self._ask([text])]
            self.last_error = error
            is_ours = isinstance(error, BadAnswerError)
            answers = [str(error) if is_ours else f"it raised {_describe(error)}"]
        seconds = (time.perf_counter() - started) / len(texts)
        return [(answer, seconds) for answer in answers]

    def _judgement(self, request: Request, text: str, answer: Answer | str) -> Judgement:
        if isinstance(answer, str):
            return self.failed(answer)
        label, confidence, probabilities = answer
        if label is not None and self._labels and self.axes[0] not in SET_AXES:
            if (label := find_label(label, self._labels)) is None:
                return self.failed(f'"{answer.label}" is not one of its labels'[:_LONGEST_REASON])
            probabilities = probabilities and {
                find_label(name, self._labels) or name: p for name, p in probabilities.items()
            }
        outcome = Outcome.DECLINED if label is None else Outcome.ANSWERED
        if label and self._escape and label.lower() == self._escape.lower():
            outcome = Outcome.ESCAPED
        verdict = self.verdict(
            self.axes[0], outcome, value=label, confidence=confidence, probabilities=probabilities
        )
        if self._trained_on:
            forms = (text, request.text, request.verbatim_text)
            verdict.in_sample = any(form.strip() in self._trained_on for form in forms)
        return Judgement([verdict])

    def failed(self, reason: str) -> Judgement:
        return Judgement([self.verdict(self.axes[0], Outcome.FAILED, rationale=reason)])


def _describe(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0]
    described = f"{type(error).__name__}: {message}" if message else type(error).__name__
    redacted = Redactor(secrets_in_environment())(described)
    return redacted[:_LONGEST_REASON].encode("utf-8", "replace").decode()


def _texts(given: Any, name: str) -> frozenset[str]:
    is_table = isinstance(given, str | Mapping) or hasattr(given, "columns")
    if not is_table and isinstance(given, Iterable):
        texts = list(given)
        if all(isinstance(text, str) for text in texts):
            return frozenset(text.strip() for text in texts)
    raise ConfigError(f"`trained_on` of {name} must be a list or a column of texts.")


def _resolve(entry: PythonEntry, key: str, config: Config) -> Any:
    """Return the object that one of an entry's keys names."""
    if (entry.name, key) in config.objects:
        return config.objects[entry.name, key]
    module, _, attribute = getattr(entry.config, key).partition(":")
    try:
        return attrgetter(attribute)(_import(module, config.path.parent.resolve()))
    except Exception as error:  # Importing runs the user's code.
        place = (*config.place_of(entry.name), "config", key)
        problem = f"cannot be imported. {_describe(error)}"
        raise ConfigError(config.document.describe(place, problem)) from error


def _import(module: str, folder: Path) -> ModuleType:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that it hides no installed package.
    invalidate_caches()
    file = folder / f"{module}.py"
    return _run_file(file, file.read_bytes()) if file.is_file() else import_module(module)


@lru_cache(maxsize=16)
def _run_file(file: Path, source: bytes) -> ModuleType:
    """Run a file again when it changes. `import` would keep the old code in a notebook."""
    module = ModuleType(file.stem)
    module.__file__ = str(file)
    if getattr(sys.modules.get(file.stem, module), "__file__", None) == str(file):
        sys.modules[file.stem] = module  # Dataclasses and pickles look their module up there.
    exec(compile(source, file, "exec"), vars(module))
    return module
