"""Semantic Router's classifier signals, as classifiers that run when a rule names them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routelab.config.dialects.draft import Draft, Json, label_problem, seconds, serving
from routelab.config.dialects.semantic_heuristics import SECTIONS
from routelab.config.dialects.semantic_schema import Endpoint, External, Routing, Signal
from routelab.config.document import Place
from routelab.core.locations import base_folder
from routelab.core.verdict import REQUEST_KIND, SET_AXES, label_key

EXTERNAL: Place = ("global", "model_catalog", "external")
_DEFAULT_TIMEOUT = 5.0
_KEYS = ("model", "instructions", "model_path", "use_cpu", "disable_rationale")
_NEEDS = {
    "llm": ("model", "instructions"),
    "systemone": ("model", "instructions"),
    "sequence_classifier": ("model",),
    "local": ("model_path",),
}
_MAY_HAVE = {"llm": ("disable_rationale",), "local": ("use_cpu",)}
_PROVIDERS = {
    "llm": ("openai", "/v1"),
    "systemone": ("decisions", "/v1/systemone"),
    "sequence_classifier": ("classify", ""),
}


@dataclass(frozen=True)
class DeclaredSignal:
    """A classifier signal as its decisions see it."""

    signal: Signal | None
    """None if it is faulty, which has been reported."""
    native_name: str | None = None
    """None if it is left out."""


class Signals:
    def __init__(self, draft: Draft, externals: Any, path: Path) -> None:
        self._draft, self._path = draft, path
        self._externals: dict[str, tuple[Place, Any]] = {}
        self._aliases: dict[tuple[str, str], str] = {}
        self._used: dict[str, tuple[External | None, Endpoint | None]] = {}
        for place, value in draft.entries(externals, EXTERNAL):
            name = str(value.get("name", place))
            if name in self._externals:
                draft.error((*place, "name"), f'is "{name}", which is already taken')
            self._externals[name] = place, value

    def read(self, routing: Routing, place: Place) -> dict[str, DeclaredSignal]:
        known: dict[str, DeclaredSignal] = {}
        seen = set()
        for kind in routing.signals.keys() - {"classifiers", *SECTIONS.values()}:
            self._draft.note((*place, "signals", kind), "is not carried over")
        listed = routing.signals.get("classifiers")
        for at, value in self._draft.entries(listed, (*place, "signals", "classifiers")):
            signal = self._draft.read(Signal, value, at, strict=True)
            name = signal.name if signal else str(value.get("name"))
            if signal and name.lower() in seen:
                self._draft.error((*at, "name"), f'is "{name}", which is taken (case is ignored)')
            seen.add(name.lower())
            known[name] = DeclaredSignal(signal, self._add(signal, at, routing) if signal else None)
        return known

    def note_unused(self) -> None:
        for name, (place, _) in self._externals.items():
            if name not in self._used:
                self._draft.note(place, "is not carried over: no classifier signal uses it")

    def _add(self, signal: Signal, place: Place, routing: Routing) -> str | None:
        draft, needs = self._draft, _NEEDS[signal.type]
        if routing.model_bindings and not (signal.model or signal.model_path):
            draft.note(place, "is left out: model_bindings are not carried over")
            return None
        for key in _KEYS:
            given = getattr(signal, key)
            if key in needs and not given:
                draft.error((*place, key), f"is missing, and the type {signal.type} needs it")
            elif given and key not in (*needs, *_MAY_HAVE.get(signal.type, ())):
                draft.error((*place, key), f"has no use in a classifier of type {signal.type}")
        if signal.type != "llm" and len(signal.labels) < 2:
            draft.error((*place, "labels"), "needs at least 2 entries")
        remote = self._remote(signal, (*place, "model")) if signal.type != "local" else {}
        if signal.type != "local" and (problem := label_problem(signal.labels)):
            draft.note(place, f"is left out: its list of labels {problem}")
            return None

        axis: str | None = signal.name
        if label_key(signal.name) in (*SET_AXES, REQUEST_KIND):
            axis = f"{signal.name}_label"
        kind, options = signal.type, remote | {"turn": "last", "max_input_chars": -1}
        if kind == "systemone":
            # With no escape among the labels, another option would be added to them.
            labels = {label: label for label in signal.labels}
            question = {"axis": axis, "instructions": signal.instructions, "labels": labels}
            options["questions"] = {"label": question | {"escape": signal.labels[0]}}
            entry: Json = {"type": "decisions", "on_demand": True}
            return draft.add_classifier(signal.name, entry, options)
        options |= {"labels": signal.labels, "model_path": signal.model_path}
        if kind == "llm":
            options |= {"reply": "scores", "instructions": signal.instructions}
            options["rationale"] = False if signal.disable_rationale else None
        elif kind == "local" and self._is_routelab_model(signal.model_path or ""):
            axis, options = None, {"model_path": signal.model_path}
        entry = {"type": kind, "axis": axis, "on_demand": True}
        return draft.add_classifier(signal.name, entry, options)

    def _is_routelab_model(self, model_path: str) -> bool:
        """A model that routelab trained knows its own axis, labels and input."""
        try:
            card = Path(model_path).expanduser() / "model.json"
            return (self._path.parent / card).exists() or (base_folder() / card).exists()
        except (OSError, RuntimeError):  # Loading the model will say why.
            return False

    def _external(self, place: Place, value: Json) -> tuple[External | None, Endpoint | None]:
        draft, at = self._draft, (*place, "llm_endpoint")
        external, written = draft.read(External, value, place), value.get("llm_endpoint")
        if external and not written:
            draft.error(at, 'needs "address" and "port"')
        return external, draft.read(Endpoint, written, at) if written else None

    def _remote(self, signal: Signal, place: Place) -> Json:
        """Return the options for calling the signal's external model, or {} after an error."""
        draft, name = self._draft, signal.model
        what = "one of global.model_catalog.external"
        if not name or not draft.check_name(place, name, what, self._externals, "external models"):
            return {}
        at = self._externals[name][0]
        if name not in self._used:
            self._used[name] = self._external(*self._externals[name])
        external, endpoint = self._used[name]
        if not external or not endpoint:
            return {}
        is_llm, names_model = signal.type == "llm", signal.type != "sequence_classifier"
        if is_llm and external.model_role != "classification":
            problem = f'must be "classification" for {signal.name} to use it'
            draft.error((*at, "model_role"), problem)
        if is_llm and external.parser_type not in ("", "json"):
            draft.error((*at, "parser_type"), "must be json or unset: the reply's format is fixed")
        if names_model and external.llm_model_name is None:
            draft.error((*at, "llm_model_name"), f"is missing, and {signal.name} needs it")

        if (name, signal.type) not in self._aliases:
            kind, path = _PROVIDERS[signal.type]
            host = endpoint.address
            host = f"[{host}]" if ":" in host and "[" not in host else host
            url = f"{endpoint.protocol}://{host}:{endpoint.port}{path}"
            provider = {"type": kind, "endpoint": url, "key": external.access_key or None}
            member: Json = {"provider": draft.add_provider(f"{name}-host", provider)}
            member["model"] = external.llm_model_name if names_model else None
            self._aliases[name, signal.type] = draft.add_alias(name, serving([member]))
        return {
            "alias": self._aliases[name, signal.type],
            "timeout": seconds(external.llm_timeout_seconds or _DEFAULT_TIMEOUT),
            "max_response_bytes": external.max_response_bytes or None,
            "max_output_tokens": (is_llm and external.max_tokens) or None,
            "option_order": "declared" if names_model else None,
        }
