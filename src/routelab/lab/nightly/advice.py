"""What to do about an alarm, as lines that run as they are typed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routelab.config.loader import load_config
from routelab.core import interface
from routelab.core.errors import ConfigError
from routelab.core.locations import user_path
from routelab.core.times import in_zone
from routelab.lab.evidence.nights import Night
from routelab.lab.nightly import kinds
from routelab.lab.nightly.job import Baseline, load_job
from routelab.lab.nightly.kinds import Key
from routelab.store.database import Store
from routelab.store.queries import Window

LABELS_OFFERED = 20
WHAT_TO_CHECK = {
    kinds.CONFIG: "If the change was not meant to do this, undo it.",
    kinds.FAILURES: (
        "Check its provider, key and timeout. The list of its requests has any errors that were recorded."
    ),
    kinds.COVERAGE: "Check that it still runs, and that its log is imported.",
    kinds.MODEL: "Pin the old model's version, or tune its thresholds again for the new one.",
    kinds.VOLUME: "Check that the gateway is up, and that all of its logs were imported.",
    kinds.FALLBACKS: "A provider is failing. The gateway's metrics show which.",
    kinds.NEW_INPUTS: "Check that the labels and the rubric fit the new requests.",
    kinds.DECLINES: "Retrain it or add keywords, for the requests that it passes on.",
    kinds.BOUND: "Retrain it, and until then take it out of the config.",
    kinds.ANSWERED_RIGHT: "Read its mistakes, and check its rubric or model against them.",
    kinds.CALIBRATION: "Its confidence means less than it did, so tune its threshold again.",
    kinds.LATENCY: "Check its provider, and the length of prompts.",
    kinds.COST: "Check its price, its rubric's length and its input cap.",
}
ONLY_LABELS_TELL = "Only labels can tell whether its answers got worse."
# What differs between a method's arguments and a command's options.
_FLAGS = {"classifiers": "classifier", "ids": "id", "disagree": "between"}


@dataclass(frozen=True)
class Scope:
    """What is watched, and what a command must be told so that it looks at the same."""

    store: Store
    night: Night
    axes: Sequence[str]
    """As they were named. With none, all."""
    baseline: Baseline
    job: Path | None = None

    @property
    def timezone(self) -> str | None:
        """The night's zone, if a command has to be told it."""
        return None if self.night.zone == "UTC" else self.night.zone

    def time(self, moment: int, form: str = "%Y-%m-%d %H:%M") -> str:
        return in_zone(moment, self.night.zone).strftime(form)

    def iso(self, moment: int) -> str:
        return in_zone(moment, self.night.zone).isoformat()

    def bounds(self, window: Window) -> dict[str, str]:
        assert window.since is not None
        assert window.until is not None
        return {"since": self.iso(window.since), "until": self.iso(window.until)}

    def line(self, name: str, *arguments: object, **options: Any) -> str:
        """A command for a shell, or a call for Python. `options` are named as the method's are."""
        options = {key: value for key, value in options.items() if value}
        if interface.for_shell():
            options = {_FLAGS.get(key, key): value for key, value in options.items()}
            if self.store.public_location:
                options["store"] = self.store.public_location
        return interface.command(name, *arguments, **options).strip("`")

    def explore(self, selection: dict[str, Any]) -> str:
        """A line for any notebook."""
        store = repr(self.store.public_location) if self.store.public_location else ""
        options = selection | {"timezone": self.timezone}
        given = ", ".join(f"{key}={value!r}" for key, value in options.items() if value)
        return f"import routelab; routelab.Workbench({store}).explore({given})"

    def accept(self, incident: str) -> str:
        day = str(self.night.day)
        if self.job:
            return self.line("accept", incident, day=day, job=str(self.job.absolute()))
        nights = self.baseline.nights if self.baseline.nights != Baseline().nights else None
        options = {"axis": list(self.axes), "timezone": self.timezone, "baseline_nights": nights}
        return self.line("accept", incident, day=day, **options)

    def rebuild(self) -> str:
        assert self.job
        return self.line("nightly", str(self.job.absolute()), day=str(self.night.day), rebuild=True)

    def label(self, axis: str) -> str:
        return self.line("label", LABELS_OFFERED, axis=axis, **self.bounds(self.night.window()))

    def config_with(self, classifier: str) -> str | None:
        """The config that the job runs, if it has that classifier."""
        if self.job and (step := load_job(self.job).run):
            path = user_path(step.config, start=self.job.parent).absolute()
            with suppress(ConfigError):
                if any(
                    entry.name == classifier for entry in load_config(path).settings.classifiers
                ):
                    return str(path)
        return None


def labels_would_help(kind: kinds.Kind) -> bool:
    return kind not in WHAT_TO_CHECK or kind in (
        kinds.NEW_INPUTS,
        kinds.MODEL,
        kinds.ANSWERED_RIGHT,
    )


def selection_for(
    key: Key, classifier: str, ids: list[str], bounds: dict[str, str]
) -> dict[str, Any]:
    """The arguments with which `items` and `explore` list the requests behind a metric."""
    own: dict[str, Any] = {"axis": key.axis, "classifier": classifier or key.classifier}
    by_kind: dict[kinds.Kind, dict[str, Any]] = {
        kinds.FAILURES: own | {"outcome": "failed"},
        kinds.DECLINES: own | {"outcome": "declined"},
        kinds.ANSWERED_RIGHT: own | {"wrong": True},
        kinds.LABEL_MIX: own | {"classifier": key.classifier, "verdict": key.detail},
        kinds.SAME_ANSWER: {"axis": key.axis, "disagree": key.classifiers},
    }
    if key.kind in by_kind:
        return by_kind[key.kind] | bounds
    is_a_stretch = key.kind in (kinds.COVERAGE, kinds.VOLUME, kinds.MODEL) or not ids
    return {"axis": key.axis} | (bounds if is_a_stretch else {"ids": ids})


def commands_for(
    scope: Scope, key: Key, classifier: str, bounds: dict[str, str], has_labels: bool
) -> dict[str, str]:
    """Commands that look closer at a metric, by what they are for."""
    found, own = {}, {"axis": key.axis, "classifiers": classifier}
    if key.kind is kinds.FAILURES and (config := scope.config_with(classifier)):
        again = scope.line("run", config=config, classifiers=classifier, dry_run=True, **bounds)
        found["Price the calls that are missing"] = again
    if has_labels and classifier and key.kind is not kinds.COVERAGE:
        found["Get its figures for that time"] = scope.line("compare", **own, **bounds)
        if key.kind in (kinds.CALIBRATION, kinds.CONFIDENCE):
            found["Check its confidence"] = scope.line("calibration", **own, **bounds)
    return found
