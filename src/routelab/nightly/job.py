"""The job file, and the nights that it defines."""

import glob
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from routelab.config.classifiers import Axis
from routelab.config.document import read_document
from routelab.config.fields import Name, Probability, Section, Text
from routelab.config.problems import raise_any, unknown_keys, validate
from routelab.core.errors import DataError
from routelab.core.times import to_micros
from routelab.store.queries import Window


class ImportStep(Section):
    files: list[Name]
    """Paths or patterns. A pattern may match nothing, but a path must exist."""
    config: Name | None = None
    axis: Axis | None = None
    classifier: Name | None = None
    source: Name | None = None
    label_source: Name | None = None
    columns: dict[str, Text] = {}
    skip_bad_rows: bool = False

    @model_validator(mode="before")
    @classmethod
    def _a_path_is_enough(cls, data: Any) -> Any:
        data = {"files": data} if isinstance(data, str) else data
        return (
            data | {"files": [data["files"]]}
            if isinstance(data, dict) and isinstance(data.get("files"), str)
            else data
        )


class RunStep(Section):
    config: Name
    classifiers: list[Name] = []
    sample: PositiveInt = 200
    max_cost: NonNegativeFloat | None = None
    max_calls: NonNegativeInt | None = None
    concurrency: PositiveInt = 8


class RetrainStep(Section):
    model: Name
    """The serving model's folder, which the job never changes."""
    candidates: Name = "models/candidates"
    teachers: list[Name] = []
    max_error: Probability = 0.05
    max_rows: PositiveInt | None = None
    encoder: Name = "default"


class Webhook(Section):
    url: Name = Field(repr=False)
    when: Literal["trouble", "always"] = "trouble"


class Baseline(Section):
    nights: PositiveInt = 30
    until: date | None = None
    """Hold the baseline at the nights before this date, so that slow drift shows too."""


class Job(Section):
    store: Name | None = Field(default=None, repr=False)
    out: Name = "reports"
    timezone: Name = "UTC"
    imports: list[ImportStep] = []
    run: RunStep | None = None
    axes: list[Axis] = []
    baseline: Baseline = Field(default_factory=Baseline)
    notebooks: dict[str, dict[str, Any] | None] = {"compare": {}, "calibration": {}, "browse": {}}
    include_text: bool = False
    cell_timeout: PositiveInt = 1800
    retrain: RetrainStep | None = None
    webhook: Webhook | None = None

    @field_validator("notebooks", mode="before")
    @classmethod
    def _names_or_a_map(cls, given: Any) -> Any:
        if isinstance(given, list):
            return {
                name: own
                for it in given
                for name, own in (it if isinstance(it, dict) else {str(it): {}}).items()
            }
        return given

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f'is "{name}", which is not a zone such as UTC or Europe/Berlin'
            ) from None
        return name


def load_job(path: Path) -> Job:
    document = read_document(path)
    job = validate(Job, document)
    raise_any(document, unknown_keys(job))
    return job


def matching_files(step: ImportStep, root: Path) -> list[Path]:
    found: list[Path] = []
    for written in step.files:
        pattern = str(Path(written).expanduser())
        is_pattern = any(mark in pattern for mark in "*?[") and not (root / pattern).exists()
        names = sorted(glob.glob(pattern, root_dir=root)) if is_pattern else [pattern]  # noqa: PTH207
        found += [root / it for it in names]
    return found


@dataclass(frozen=True)
class Night:
    """One calendar day's traffic, from midnight to midnight in a zone."""

    day: date
    zone: str = "UTC"

    @classmethod
    def named(cls, day: str | date | None, zone: str) -> "Night":
        """By default the last day that has ended."""
        if day is None:
            return cls(datetime.now(ZoneInfo(zone)).date() - timedelta(days=1), zone)
        try:
            return cls(date.fromisoformat(str(day)), zone)
        except ValueError:
            raise DataError(f'--date is "{day}". Give a day such as 2026-09-17.') from None

    def start(self, days_later: int = 0) -> int:
        return to_micros(
            datetime.combine(self.day + timedelta(days=days_later), time(), ZoneInfo(self.zone))
        )

    def window(self, nights: int = 1) -> Window:
        """This night and those just before it."""
        return Window(self.start(1 - nights), self.start(1))
