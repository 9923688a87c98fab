"""The job file."""

import glob
import json
import os
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from routelab.config.classifiers import Axis
from routelab.config.document import VARIABLE, parse_document, read_document, read_text
from routelab.config.fields import Name, Probability, Section, Text
from routelab.config.problems import raise_any, unknown_keys, validate
from routelab.core.errors import ConfigError
from routelab.core.locations import DEFAULT_STORE, STORE_VARIABLE, user_path
from routelab.lab.evidence.nights import problem_with_zone

MAX_BASELINE_NIGHTS = 366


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
        if isinstance(data, dict) and isinstance(data.get("files"), str):
            return data | {"files": [data["files"]]}
        return data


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
    max_error: Probability | None = None
    max_rows: PositiveInt | None = None
    encoder: Name = "default"


class Webhook(Section):
    url: Name = Field(repr=False)
    when: Literal["trouble", "always"] = "trouble"


class Baseline(Section):
    nights: Annotated[int, Field(ge=1, le=MAX_BASELINE_NIGHTS)] = 30
    since: date | None = None
    """Leave out the nights before this date, to accept a change as the new normal."""
    until: date | None = None
    """Hold the baseline at the nights before this date, so that slow drift shows too."""

    def check(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise ValueError("has no nights in it: since must be earlier than until")


class Job(Section):
    store: Name | None = Field(default=None, repr=False)
    out: Name = "reports"
    timezone: Name = "UTC"
    imports: list[ImportStep] = []
    run: RunStep | None = None
    axes: list[Axis] = []
    baseline: Baseline = Field(default_factory=Baseline)
    notebooks: list[dict[str, dict[str, Any] | None]] = [
        {"compare": {}},
        {"calibration": {}},
        {"browse": {}},
    ]
    """A list, since one notebook may run several times with different parameters."""
    include_text: bool = False
    cell_timeout: PositiveInt = 1800
    retrain: RetrainStep | None = None
    webhook: Webhook | None = None

    @field_validator("notebooks", mode="before")
    @classmethod
    def _names_or_a_map(cls, given: Any) -> Any:
        if not isinstance(given, list):
            return [given] if isinstance(given, dict) else given
        return [entry if isinstance(entry, dict) else {str(entry): {}} for entry in given]

    @field_validator("notebooks")
    @classmethod
    def _plain_values(cls, given: list[Any]) -> Any:
        return json.loads(json.dumps(given))

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if problem := problem_with_zone(name):
            raise ValueError(problem)
        return name

    @field_validator("store")
    @classmethod
    def _has_its_variables(cls, written: str) -> str:
        # Otherwise the job would make a new store under the variable's name.
        if unset := VARIABLE.search(written):
            raise ValueError(f"needs the variable {unset[1]}, which is not set")
        return written


def load_job(path: Path) -> Job:
    document = read_document(path)
    job = validate(Job, document)
    raise_any(document, unknown_keys(job))
    return job


def valid_keys(path: Path) -> Job:
    """Read each key of a job file by itself, so that a mistake in one does not hide `out`."""
    keys: dict[str, Any] = {}
    with suppress(ConfigError):
        for block in re.split(r"\n(?=\w)", read_text(path)):
            with suppress(ConfigError):
                job = validate(Job, parse_document(block, str(path)))
                keys |= {
                    key: getattr(job, key) for key in job.model_fields_set & Job.model_fields.keys()
                }
    return Job().model_copy(update=keys)


def matching_files(step: ImportStep, root: Path) -> list[Path]:
    found: list[Path] = []
    for written in step.files:
        pattern = str(user_path(written, start=Path()))
        is_pattern = any(mark in pattern for mark in "*?[") and not (root / pattern).exists()
        names = sorted(glob.glob(pattern, root_dir=root)) if is_pattern else [pattern]  # noqa: PTH207
        found += [root / name for name in names]
    return found


def store_of(path: Path) -> str:
    """The store that a job file names, else `$ROUTELAB_STORE`, else the default beside the file."""
    try:
        named = load_job(path).store
    except ConfigError:  # The run reports this, and opens no store.
        named = None
    if not named and (from_environment := os.environ.get(STORE_VARIABLE)):
        return from_environment
    named = named or DEFAULT_STORE
    return named if "://" in named else str(path.parent / user_path(named))
