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
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.interface import option
from routelab.core.request import Request
from routelab.core.verdict import WEAK_CORRECT
from routelab.evaluation.gaps import Setting
from routelab.lab.tuning.patches import entry_of, patch
from routelab.lab.tuning.routes.bounds import Bound, bounds_on
from routelab.lab.tuning.routes.forecasts import Forecast
from routelab.lab.tuning.verdicts import unknown_version_note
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

    def change(self, setting: Setting, judge: str, folder: Path | None) -> str:
        """Return a diff. A trained judge in `folder` takes the place and the name of today's."""
        config, text = self.config, self.config.text
        if folder is not None:
            held = getattr(entry_of(config, self.judge).config, "model_path", None)
            if held is None or model_folder(held, config.path).resolve() != folder.resolve():
                path = os.path.relpath(folder.resolve(), config.path.parent.resolve())
                text = set_value(text, config.place_of(self.judge), _local_entry(self.judge, path))
        elif judge != self.judge:
            text = set_value(text, (*self.place, "classifier" if self.bound else "judge"), judge)
        if self.bound is not None:
            return patch(config, self.bound.written(text, _for_yes(self.bound, setting.base)))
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
            own, place = router.config, ("routers", index, "config")
            weak, strong = destinations.named(own.weak), destinations.named(own.strong)
            models = (weak[0], strong[0]) if weak and strong else None
            now, steps = Setting(own.base_threshold, own.threshold_step), own.unmatched_steps
            if own.label == "yes":
                found.append(Switch(config, router.name, own.judge, place, now, models, steps))
    for bound in bounds_on(config, WEAK_CORRECT):
        rule, leaf = bound.rule, bound.leaf
        if leaf.classifier is None or leaf.label not in ("yes", "no"):
            continue
        if isinstance(rule.target, str):
            targets = destinations.named(rule.target)
        else:
            targets = destinations.at(rule.provider or "", rule.model, nothing)
        # A rule does not say which of its target and the default is the strong one. Prices do.
        pair = sorted([*targets[:1], *default[:1]], key=lambda target: price_of(target) or 0.0)
        now = Setting(_for_yes(bound, bound.value), 0.0)
        models = (pair[0], pair[1]) if len(pair) == 2 else None
        found.append(Switch(config, bound.name, leaf.classifier, leaf.place, now, models, 0, bound))
    return found


def _for_yes(bound: Bound, value: float) -> float:
    """Convert between a bound on this predicate's label and one on "yes"."""
    return value if bound.leaf.label == "yes" else round(1 - value, 9)


def _local_entry(name: str, path: str) -> dict[str, Any]:
    entry = {"name": name, "type": "local", "axis": WEAK_CORRECT, "on_demand": True}
    return entry | {"config": {"model_path": path}}


def _router_to_paste(setting: Setting, judge: str, folder: Path | None) -> str:
    options = {"judge": judge, "weak": "WEAK_MODEL", "strong": "STRONG_MODEL"}
    router = {"name": "by-forecast", "type": "capability"}
    routers = [router | {"config": options | dict(zip(_KEYS, setting, strict=True))}]
    added = {} if folder is None else {"classifiers": [_local_entry(judge, str(folder))]}
    return "# Name your two models.\n" + to_yaml(added | {"routers": routers})


def suggest_change(
    switch: Switch | None,
    forecast: Forecast,
    setting: Setting,
    folder: Path | None,
    notes: list[str],
) -> str:
    """Return a diff of the config, or else a router to paste. Adds to `notes`."""
    name = forecast.name.partition("@")[0]
    if forecast.is_new and folder is None:
        notes.append(f"The judge was not saved. {option('train', 'DIR')} saves it.")
        return _router_to_paste(setting, name, Path("DIR"))
    if switch and (
        forecast.is_new or name in [entry.name for entry in switch.config.settings.classifiers]
    ):
        try:
            config, change = switch.config, switch.change(setting, name, folder)
            if (
                not forecast.is_new
                and build_classifier(entry_of(config, name), config).version != forecast.version
            ):
                notes.append(unknown_version_note(name))
            return change or "# The config already has this setting.\n"
        except ConfigError as error:
            notes.append(f"The change cannot be given as a diff. {error}")
    elif switch:
        notes.append(f"The config has no classifier {say.name(name)}; add it first.")
    return _router_to_paste(setting, name, folder)
