"""The place in a config where a forecast picks the weak or the strong model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routelab.classifiers.types import build_classifier
from routelab.config.document import Place
from routelab.config.editing import set_value, to_yaml
from routelab.config.loader import Config, model_folder
from routelab.config.routers import CapabilityRouter, SimpleRouter
from routelab.core.request import Request
from routelab.core.verdict import WEAK_CORRECT
from routelab.evaluation.gaps import Setting
from routelab.lab.tuning.patches import patch
from routelab.lab.tuning.routes.bounds import Bound, bounds_on
from routelab.providers.targets import Target
from routelab.routing.destinations import Destinations, price_of


@dataclass(frozen=True, eq=False)
class Switch:
    """A capability router, or with `bound` a rule's predicate."""

    config: Config
    name: str
    judge: str
    place: Place
    now: Setting
    models: tuple[Target, Target] | None
    """The weak one and the strong one."""
    unmatched_steps: int = 1
    bound: Bound | None = None

    @property
    def weak_if_unknown(self) -> bool:
        """A predicate with no score is false, whichever model that leads to."""
        return self.bound is not None and self.bound.is_floor != (self.bound.leaf.label == "yes")

    def version_of(self, judge: str) -> str:
        entry = self.config.settings.classifiers[int(self.config.place_of(judge)[1])]
        return build_classifier(entry, self.config).version

    def change(self, setting: Setting, judge: str, folder: Path | None) -> str:
        """A trained judge in `folder` takes the place, and the name, of the one that is there."""
        config, text = self.config, self.config.text
        if folder is not None:
            place = config.place_of(self.judge)
            old = config.settings.classifiers[int(place[1])]
            held = getattr(old.config, "model_path", None)
            if held is None or model_folder(held, config.path).resolve() != folder.resolve():
                path = os.path.relpath(folder.resolve(), config.path.parent.resolve())
                text = set_value(text, place, _local_entry(self.judge, path))
        elif judge != self.judge:
            text = set_value(text, (*self.place, "classifier" if self.bound else "judge"), judge)
        if self.bound is not None:
            return patch(config, self.bound.written(text, _turned(self.bound, setting.base)))
        for key, new, was in zip(_KEYS, setting, self.now, strict=True):
            if new != was:
                text = set_value(text, (*self.place, key), new)
        return patch(config, text)


_KEYS = ("base_threshold", "threshold_step")


def find_switches(config: Config) -> list[Switch]:
    destinations, found = Destinations(config), []
    destinations.pick = lambda _: 0
    nothing = Request.from_text("")
    default: list[Target] = []
    for index, router in enumerate(config.settings.routers):
        if isinstance(router, SimpleRouter) and not default:
            simple = router.config
            default = destinations.at(simple.default_provider, simple.default_model, nothing)
        elif isinstance(router, CapabilityRouter) and router.config.own_axis == WEAK_CORRECT:
            it = router.config
            weak, strong = destinations.named(it.weak), destinations.named(it.strong)
            if it.label == "yes":
                found.append(
                    Switch(
                        config,
                        router.name,
                        it.judge,
                        ("routers", index, "config"),
                        Setting(it.base_threshold, it.threshold_step),
                        (weak[0], strong[0]) if weak and strong else None,
                        it.unmatched_steps,
                    )
                )
    for bound in bounds_on(config, WEAK_CORRECT):
        rule, leaf = bound.rule, bound.leaf
        if leaf.classifier is None or leaf.label not in ("yes", "no"):
            continue
        if isinstance(rule.target, str):
            own = destinations.named(rule.target)
        else:
            own = destinations.at(rule.provider or "", rule.model, nothing)
        # A rule does not say which of its target and the default is the strong one. Prices do.
        pair = sorted([*own[:1], *default[:1]], key=lambda target: price_of(target) or 0.0)
        now = Setting(_turned(bound, bound.value), 0.0)
        models = (pair[0], pair[1]) if len(pair) == 2 else None
        found.append(Switch(config, bound.name, leaf.classifier, leaf.place, now, models, 0, bound))
    return found


def _turned(bound: Bound, value: float) -> float:
    """Between a bound on this predicate's label and one on "yes"."""
    return value if bound.leaf.label == "yes" else round(1 - value, 9)


def _local_entry(name: str, path: str) -> dict[str, Any]:
    entry = {"name": name, "type": "local", "axis": WEAK_CORRECT, "on_demand": True}
    return entry | {"config": {"model_path": path}}


def snippet_for(setting: Setting, judge: str, folder: Path | None) -> str:
    options = {"judge": judge, "weak": "WEAK_MODEL", "strong": "STRONG_MODEL"}
    router = {"name": "by-forecast", "type": "capability"}
    routers = [router | {"config": options | dict(zip(_KEYS, setting, strict=True))}]
    added = {} if folder is None else {"classifiers": [_local_entry(judge, str(folder))]}
    return "# Name your two models.\n" + to_yaml(added | {"routers": routers})
