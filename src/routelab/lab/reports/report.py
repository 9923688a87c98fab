"""One report: run the notebooks, make the page and the summary, and only then publish."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from routelab.core import redaction, times
from routelab.core.errors import ReportError, suggest
from routelab.core.files import replacing, scratch_folder
from routelab.core.interface import option
from routelab.core.locations import (
    DEFAULT_STORE,
    NAMED_STORE_VARIABLE,
    REPORT_VARIABLE,
    STORE_VARIABLE,
    WITH_TEXT,
    WITHOUT_TEXT,
    ZONE_VARIABLE,
    project_root,
)
from routelab.core.verdict import REQUEST_KIND
from routelab.core.wording import numbered
from routelab.lab.reports import failures, page
from routelab.lab.reports.execute import NotebookRun, execute
from routelab.lab.reports.notebooks import (
    Section,
    find_notebook,
    is_from_a_report,
    parameters_of,
    tidy_and_read,
)
from routelab.lab.reports.opening import RECOMMEND, report_opening
from routelab.lab.results.result import prose_html
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.copies import Kind, items_with_text, record_copy, record_folder
from routelab.store.database import Store
from routelab.store.queries import Window
from routelab.store.sample_note import sample_note

PAGE = "report.html"
SUMMARY = "summary.json"
DEFAULT_NOTEBOOKS = (RECOMMEND, "compare", "calibration", "train", "audit", "browse")


@dataclass(frozen=True)
class ReportPlan:
    axes: Sequence[str]
    window: Window
    notebooks: Sequence[tuple[str, Mapping[str, Any]]]
    """Each by name or path, with the parameters for that run of it alone."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """For each notebook that has them."""
    include_text: bool = False
    cell_timeout: int = 1800
    offered: Mapping[str, Any] = field(default_factory=dict)
    """Like `parameters`, but no notebook has to have them."""
    working_folder: Path | None = None
    zone: str = "UTC"

    @property
    def project(self) -> Path:
        return self.working_folder or project_root(Path.cwd())

    @property
    def bounds(self) -> dict[str, str | None]:
        """The window as fixed times, so that `7d` means the same week in every notebook."""
        return {
            name: None if moment is None else times.to_datetime(moment).isoformat()
            for name, moment in vars(self.window).items()
        }


class PlannedRun(NamedTuple):
    run: NotebookRun
    name: str
    axis: str | None
    detail: str


@dataclass(frozen=True)
class Cover:
    """What a report has besides its notebooks."""

    title: str = "Classifier report"
    opening: Callable[[Sequence[Section]], str] = report_opening
    """Makes the HTML of the first screen."""
    chapters: Sequence[page.Chapter] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """For the summary."""


def axes_to_watch(store: Store, named: Sequence[str], window: Window | None = None) -> list[str]:
    with store.read() as connection:
        if named:
            return [queries.find_axis(connection, name).name for name in named]
        # If no axis has any data, one is enough for the notebooks to say so.
        first = [axis.name for axis in queries.list_axes(connection)[:1]]
        return queries.axes_worth_reporting(connection, window) or first


def axes_to_report(store: Store, named: Sequence[str], window: Window | None = None) -> list[str]:
    return without_side_calls(store, axes_to_watch(store, named, window), named)


def without_side_calls(store: Store, axes: list[str], named: Sequence[str]) -> list[str]:
    """Leave out `request_kind` while it has no labels: it only spots side calls."""
    if not named and REQUEST_KIND in axes and len(axes) > 1:
        with store.read() as connection:
            axis = queries.find_axis(connection, REQUEST_KIND)
            if not len(queries.current_labels(connection, axis, Window())):
                return [name for name in axes if name != REQUEST_KIND]
    return axes


def redactor(store: Store) -> redaction.Redactor:
    """Keep keys out of a report, even when a notebook prints one."""
    found = redaction.secrets_in_url(store.location)
    in_url = [secret for secret in found if len(secret) >= redaction.SHORTEST_GUESSED_SECRET]
    return redaction.Redactor([*redaction.secrets_in_environment(), *in_url], mark="***")


def plan_jobs(plan: ReportPlan, folder: Path) -> list[PlannedRun]:
    """List each run of a notebook. An unknown parameter is an error here."""
    jobs: list[PlannedRun] = []
    known: set[str] = set()
    paths = [find_notebook(written, plan.project) for written, _ in plan.notebooks]
    for path, (written, own) in zip(paths, plan.notebooks, strict=True):
        known |= (accepted := parameters_of(path))
        _refuse_unknown(own, accepted, path.name)
        chosen = {**plan.parameters, **own}
        if "store" in chosen:  # It would be written into the notebook, with any password.
            raise ReportError(f'"store" is not a notebook parameter. Use {option("store")}.')
        # A report must not replace a model that may be serving, or read another store.
        given = {**plan.bounds, **plan.offered, "store": None, "out": None, **chosen}
        name = re.sub(r"^\d+-", "", path.stem) if written.endswith(".ipynb") else written
        if name == RECOMMEND:  # Its copy may have been saved after a change was applied.
            given = {"apply": False} | given
        axes = [chosen["axis"]] if "axis" in chosen else plan.axes
        settings = [f"{key} = {value}" for key, value in own.items() if key != "axis"]
        for axis in axes if axes and "axis" in accepted else [None]:
            if not isinstance(axis, str | None):
                raise ReportError(f'"axis" is {axis} for {path.name}. Give one name, as text.')
            passed = {
                key: value for key, value in (given | {"axis": axis}).items() if key in accepted
            }
            output = _unused_file(folder, "-".join(filter(None, [path.stem, axis])), jobs)
            run = NotebookRun(str(path.absolute()), output, passed, plan.cell_timeout)
            detail = ", ".join(filter(None, [axis, *(settings if paths.count(path) > 1 else ())]))
            jobs.append(PlannedRun(run, name, axis, detail))
    _refuse_unknown(plan.parameters, known, "the report's notebooks")
    order = {axis: place for place, axis in enumerate([*plan.axes, None])}
    return sorted(jobs, key=lambda job: (job.name != RECOMMEND, order.get(job.axis, 0)))


def _unused_file(folder: Path, name: str, jobs: Sequence[PlannedRun]) -> str:
    stem, taken = re.sub(r"[^\w-]+", "_", name)[:60], {job.run.output for job in jobs}
    files = (str(folder / f"{free}.ipynb") for free in numbered(stem))
    return next(file for file in files if file not in taken)


def _refuse_unknown(given: Mapping[str, Any], accepted: set[str], where: str) -> None:
    for name in sorted(given.keys() - accepted):
        raise ReportError(
            f'"{name}" is not a parameter of {where}. {suggest(name, accepted, "parameters")}'
        )


def make_report(
    store: Store, plan: ReportPlan, folder: Path, cover: Cover, drafts_in: Path | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Write a report to `folder`, and return its summary and notes for the user.

    It is drafted in a hidden folder, so that a failure leaves the last report as it was.
    """
    parent = drafts_in or folder
    record_folder(store, parent)  # Even without text, a draft may hold a traceback.
    try:
        with scratch_folder(parent) as draft:
            kept_in = failures.kept_folder(store, plan.project, folder)
            sections = _run_notebooks(store, plan, draft, kept_in)
            summary = _write_page_and_summary(plan, draft, cover, sections, sample_note(store))
            return summary, publish(store, plan, draft, folder)
    except OSError as error:
        raise ReportError(f"Cannot write to {parent}: {error.strerror}.") from None


def report(store: Store, plan: ReportPlan, folder: Path) -> Summary:
    summary, notes = make_report(store, plan, folder, Cover())
    findings = [section["conclusion"] for section in summary["sections"] if section["conclusion"]]
    facts = summary | {"report": str(folder / PAGE)}
    return Summary("Report", f"The report is at {folder / PAGE}", facts, findings + notes)


def _run_notebooks(store: Store, plan: ReportPlan, draft: Path, kept_in: Path) -> list[Section]:
    jobs, redact = plan_jobs(plan, draft.absolute()), redactor(store)
    start = plan.working_folder or Path.cwd()
    environment = {
        STORE_VARIABLE: store.location,
        REPORT_VARIABLE: WITH_TEXT if plan.include_text else WITHOUT_TEXT,
        ZONE_VARIABLE: plan.zone,
        NAMED_STORE_VARIABLE: store.argument_from(start, DEFAULT_STORE) or "",
    }
    if failure := execute([job.run for job in jobs], environment, plan.working_folder):
        raise failures.keep_and_explain(store, failure, kept_in, start, environment, redact)
    for job in jobs:
        failures.discard_kept(kept_in, Path(job.run.output).name)
    return [
        tidy_and_read(Path(job.run.output), job.name, job.axis, job.detail, redact) for job in jobs
    ]


def _write_page_and_summary(
    plan: ReportPlan, draft: Path, cover: Cover, sections: Sequence[Section], note: str | None
) -> dict[str, Any]:
    made = times.now()
    summary = {
        "made_at": times.to_datetime(made).isoformat(timespec="seconds"),
        **plan.bounds,
        "include_text": plan.include_text,
        **cover.facts,
        "sections": [_summarise(section) for section in sections],
    }
    about = _about(plan, made)
    chapters = [*cover.chapters, *page.chapters_of(sections)]
    opening = cover.opening(sections)
    if note:
        about = f"The sample, which is model-labelled and partly staged. {about}"
        opening += f'<p class="notice">{prose_html(note)}</p>'
    html = page.render(cover.title, about, opening, chapters)
    (draft / PAGE).write_text(html, encoding="utf-8")
    (draft / SUMMARY).write_text(json.dumps(summary, indent=2), encoding="utf-8")
    return summary


def _about(plan: ReportPlan, made: int) -> str:
    ends = {"from": plan.window.since, "until": plan.window.until}
    span = [
        f"{word} {times.in_words(moment, plan.zone)}" for word, moment in ends.items() if moment
    ]
    traffic = f"Traffic {' '.join(span)}" if span else "All stored traffic"
    text = "This page quotes prompts." if plan.include_text else "It holds no prompt text."
    return f"{traffic}. Made {times.in_words(made, plan.zone)}. {text}"


def _summarise(section: Section) -> dict[str, Any]:
    about = {"notebook": section.file, "title": section.title, "axis": section.axis}
    return {"conclusion": None} | section.finding | about


def read_summary(folder: Path) -> dict[str, Any]:
    """Read the summary of the report in `folder`. It is empty if there is none."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return {}
    is_ours = isinstance(summary, dict) and {"made_at", "sections"} <= summary.keys()
    return dict(summary) if is_ours else {}


def _is_ours(path: Path) -> bool:
    if path.name == PAGE:
        return not page.is_foreign(path)
    return bool(read_summary(path.parent)) if path.name == SUMMARY else is_from_a_report(path)


def publish(store: Store, plan: ReportPlan, draft: Path, folder: Path) -> list[str]:
    """Replace the report in `folder`, and nothing else that is there. Return notes for the user."""
    folder.mkdir(0o700 if plan.include_text else 0o777, exist_ok=True)
    earlier = read_summary(folder)
    files = sorted(draft.iterdir(), key=lambda file: file.suffix != ".ipynb")
    for existing in (folder / file.name for file in files):
        if existing.exists() and not _is_ours(existing):
            raise ReportError(
                f"{existing} is not from a report, so it was left alone. Name another {option('out')}."
            )
    stale = {Path(section["notebook"]).name for section in earlier.get("sections", ())}
    for name in stale - {file.name for file in files}:  # One may quote prompts that this does not.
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
