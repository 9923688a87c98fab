"""One report: run the notebooks, make the page and the summary, and only then publish."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from routelab.core import times
from routelab.core.errors import ReportError, suggest
from routelab.core.locations import REPORT_VARIABLE, STORE_VARIABLE, WITH_TEXT, WITHOUT_TEXT
from routelab.reports import page
from routelab.reports.execute import Job, execute
from routelab.reports.notebooks import Section, find_notebook, parameters_of, tidy_and_read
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


def plan_jobs(plan: ReportPlan, folder: Path) -> list[tuple[Job, str | None]]:
    """Each run of a notebook, with its axis. An unknown parameter is an error before any runs."""
    # Fixed moments, so that `7d` means the same week in every notebook.
    bounds = {
        name: it and times.to_datetime(it).isoformat() for name, it in vars(plan.window).items()
    }
    jobs: list[tuple[Job, str | None]] = []
    known: set[str] = set()
    for name, own in plan.notebooks.items():
        path = find_notebook(name)
        known |= (accepted := parameters_of(path))
        _refuse_unknown(own, accepted, path.name)
        # A report looks; it must not replace a model that may be serving, or read another store.
        given = {**bounds, "store": None, "out": None, **plan.parameters, **own}
        axes: Sequence[str | None] = plan.axes if "axis" in accepted and "axis" not in own else []
        for axis in axes or [own.get("axis")]:
            stem = re.sub(r"[^\w-]+", "_", "-".join(filter(None, [path.stem, axis])))[:80]
            while any(Path(job.output).stem == stem for job, _ in jobs):
                stem += "_"
            parameters = {
                key: it for key, it in (given | {"axis": axis}).items() if key in accepted
            }
            jobs.append(
                (
                    Job(
                        str(path.absolute()),
                        str(folder / f"{stem}.ipynb"),
                        parameters,
                        plan.cell_timeout,
                    ),
                    axis,
                )
            )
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
    execute([job for job, _ in jobs], environment, plan.include_text)
    sections = [tidy_and_read(Path(job.output), axis) for job, axis in jobs]
    made = times.to_datetime(times.now())
    summary = {
        "made_at": made.isoformat(timespec="seconds"),
        **{
            name: it and times.to_datetime(it).isoformat() for name, it in vars(plan.window).items()
        },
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
def draft_in(folder: Path, prefix: str = ".draft-") -> Iterator[Path]:
    """A hidden folder to work in, so that a report that fails leaves the last one as it was."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=prefix) as draft:
            yield Path(draft)
    except OSError as error:
        raise ReportError(f"Cannot write to {folder}: {error.strerror}.") from None


def publish(draft: Path, folder: Path) -> None:
    """Replace the report in `folder`, and nothing else that is there."""
    folder.mkdir(exist_ok=True)
    earlier: set[str] = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = {
            Path(it["notebook"]).name
            for it in json.loads((folder / SUMMARY).read_bytes())["sections"]
        }
    files = sorted(draft.iterdir(), key=lambda it: it.suffix != ".ipynb")
    for file in files:
        if file.suffix == ".ipynb" and file.name not in earlier and (folder / file.name).exists():
            raise ReportError(
                f"{folder / file.name} is not from a report, so it was left alone. Name another --out."
            )
    for name in earlier - {
        file.name for file in files
    }:  # One may quote prompts that this does not.
        (folder / name).unlink(missing_ok=True)
    for file in files:
        file.replace(folder / file.name)
