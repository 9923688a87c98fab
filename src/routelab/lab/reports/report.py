"""One report: run the notebooks, make the page and the summary, and only then publish."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from routelab.core import times
from routelab.core.errors import ReportError, suggest
from routelab.core.files import replacing, scratch_folder
from routelab.core.locations import REPORT_VARIABLE, STORE_VARIABLE, WITH_TEXT, WITHOUT_TEXT
from routelab.lab.reports import page
from routelab.lab.reports.execute import Job, execute
from routelab.lab.reports.notebooks import (
    Section,
    find_notebook,
    is_from_a_report,
    parameters_of,
    tidy_and_read,
)
from routelab.lab.reports.secrets import redactor
from routelab.store.copies import Kind, items_with_text, record_copy, record_folder
from routelab.store.database import Store
from routelab.store.queries import Window

PAGE = "report.html"
SUMMARY = "summary.json"
DEFAULT_NOTEBOOKS = ("compare", "calibration", "train", "audit", "browse")
DEFAULT_CELL_TIMEOUT = 1800


@dataclass(frozen=True)
class ReportPlan:
    axes: Sequence[str]
    window: Window
    notebooks: Mapping[str, Mapping[str, Any]]
    """By name or path, with the parameters for that notebook alone."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """For each notebook that has them."""
    include_text: bool = False
    cell_timeout: int = DEFAULT_CELL_TIMEOUT
    offered: Mapping[str, Any] = field(default_factory=dict)
    """Like `parameters`, but no notebook has to have them."""
    working_folder: Path | None = None

    @property
    def bounds(self) -> dict[str, str | None]:
        """Fixed moments, so that `7d` means the same week in every notebook."""
        return {
            name: None if it is None else times.to_datetime(it).isoformat()
            for name, it in vars(self.window).items()
        }


def plan_jobs(plan: ReportPlan, folder: Path) -> list[tuple[Job, str | None]]:
    """Each run of a notebook, with its axis. An unknown parameter is an error before any runs."""
    jobs: list[tuple[Job, str | None]] = []
    known: set[str] = set()
    for name, own in plan.notebooks.items():
        path = find_notebook(name)
        known |= (accepted := parameters_of(path))
        _refuse_unknown(own, accepted, path.name)
        chosen = {**plan.parameters, **own}
        if "store" in chosen:  # It would be written into the notebook, with any password.
            raise ReportError('"store" cannot be given as a parameter. Name it with --store.')
        # A report looks; it must not replace a model that may be serving, or read another store.
        given = {**plan.bounds, **plan.offered, "store": None, "out": None, **chosen}
        axes = [chosen["axis"]] if "axis" in chosen else plan.axes
        for axis in axes if axes and "axis" in accepted else [None]:
            if not isinstance(axis, str | None):
                raise ReportError(f'"axis" is {axis} for {path.name}. Give one name, as text.')
            stem = re.sub(r"[^\w-]+", "_", "-".join(filter(None, [path.stem, axis])))[:60]
            while any(Path(job.output).stem == stem for job, _ in jobs):
                stem += "_"
            passed = {key: it for key, it in (given | {"axis": axis}).items() if key in accepted}
            output = str(folder / f"{stem}.ipynb")
            jobs.append((Job(str(path.absolute()), output, passed, plan.cell_timeout), axis))
    _refuse_unknown(plan.parameters, known, "the report's notebooks")
    order: list[str | None] = [*plan.axes, None]
    return sorted(jobs, key=lambda it: order.index(it[1]) if it[1] in order else 0)


def _refuse_unknown(given: Mapping[str, Any], accepted: set[str], where: str) -> None:
    for name in given.keys() - accepted:
        raise ReportError(
            f'"{name}" is not a parameter of {where}. {suggest(name, accepted, "parameters")}'
        )


def write_report(
    store: Store,
    plan: ReportPlan,
    folder: Path,
    title: str,
    opening: tuple[str, str] = ("", ""),
    extra: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Fill an empty folder, and return the summary."""
    jobs = plan_jobs(plan, folder.absolute())
    environment = {
        STORE_VARIABLE: store.location,
        REPORT_VARIABLE: WITH_TEXT if plan.include_text else WITHOUT_TEXT,
    }
    redact = redactor(store)
    try:
        execute([job for job, _ in jobs], environment, plan.include_text, plan.working_folder)
    except ReportError as error:
        raise ReportError(redact(str(error))) from None
    sections = [tidy_and_read(Path(job.output), axis, redact) for job, axis in jobs]
    made = times.to_datetime(times.now())
    summary = {
        "made_at": made.isoformat(timespec="seconds"),
        **plan.bounds,
        "include_text": plan.include_text,
        **(extra or {}),
        "sections": [_summarise(section) for section in sections],
    }
    span = [
        f"{word} {times.to_datetime(it):%Y-%m-%d %H:%M} UTC"
        for word, it in zip(("from", "until"), vars(plan.window).values(), strict=True)
        if it
    ]
    about = f"{'Traffic ' + ' '.join(span) if span else 'All stored traffic'}. Made on {made:%Y-%m-%d at %H:%M} UTC. "
    about += "This page quotes prompts." if plan.include_text else "It holds no prompt text."
    (folder / PAGE).write_text(page.render(title, about, sections, opening), encoding="utf-8")
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2), encoding="utf-8")
    return summary


def _summarise(section: Section) -> dict[str, Any]:
    first = section.findings[0] if section.findings else {"conclusion": None}
    return first | {"notebook": section.file, "title": section.title, "axis": section.axis}


@contextmanager
def draft_in(store: Store, plan: ReportPlan, folder: Path) -> Iterator[Path]:
    """A hidden folder to work in, so that a report that fails leaves the last one as it was."""
    if plan.include_text:
        record_folder(store, folder)
    try:
        with scratch_folder(folder) as draft:
            yield draft
    except OSError as error:
        raise ReportError(f"Cannot write to {folder}: {error.strerror}.") from None


def read_summary(folder: Path) -> dict[str, Any]:
    """That of the report in `folder`, or nothing if there is none."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return {}
    return (
        summary if isinstance(summary, dict) and {"made_at", "sections"} <= summary.keys() else {}
    )


def _is_ours(path: Path) -> bool:
    if path.name == PAGE:
        return not page.is_foreign(path)
    return bool(read_summary(path.parent)) if path.name == SUMMARY else is_from_a_report(path)


def publish(store: Store, plan: ReportPlan, draft: Path, folder: Path) -> list[str]:
    """Replace the report in `folder`, and nothing else that is there. Returns notes for the user."""
    folder.mkdir(0o700 if plan.include_text else 0o777, exist_ok=True)
    earlier = read_summary(folder)
    files = sorted(draft.iterdir(), key=lambda it: it.suffix != ".ipynb")
    for held in (folder / file.name for file in files):
        if held.exists() and not _is_ours(held):
            raise ReportError(
                f"{held} is not from a report, so it was left alone. Name another --out."
            )
    stale = {Path(it["notebook"]).name for it in earlier.get("sections", ())}
    for name in stale - {it.name for it in files}:  # One may quote prompts that this does not.
        if is_from_a_report(folder / name):
            (folder / name).unlink()
    for file in files:
        target = folder / file.name
        if plan.include_text and not earlier.get("include_text") and target.exists():
            target.chmod(0o600)  # Its mode was meant for a report that quotes no prompt.
        with replacing(target, private=plan.include_text, error=ReportError) as new:
            file.replace(new)
    with store.read() as connection:
        quoted = items_with_text(connection, plan.window) if plan.include_text else []
    return record_copy(store, Kind.REPORT, folder, quoted)
