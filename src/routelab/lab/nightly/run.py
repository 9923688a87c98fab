"""Runs a job file: import, classify a sample, check for changes, retrain, and publish."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Protocol

from routelab.classifiers.stack import ClassifierStack
from routelab.core import wording as say
from routelab.core.errors import (
    ConfigError,
    CredentialError,
    DataError,
    ReportError,
    TooLittleDataError,
)
from routelab.core.interface import command
from routelab.core.locations import user_path
from routelab.core.progress import Progress
from routelab.core.redaction import Redactor, secrets_in_environment
from routelab.lab.evidence.nights import Night
from routelab.lab.evidence.texts import Texts
from routelab.lab.nightly import night_page
from routelab.lab.nightly import outcome as ending
from routelab.lab.nightly.advice import Scope
from routelab.lab.nightly.checking import check
from routelab.lab.nightly.history import LAST_RUN
from routelab.lab.nightly.job import Job, RetrainStep, RunStep, load_job, matching_files, valid_keys
from routelab.lab.nightly.traffic import sampled_already
from routelab.lab.nightly.watch import Watch
from routelab.lab.reports import page, report
from routelab.lab.reports.failures import NotebookError
from routelab.lab.reports.notebooks import Section
from routelab.lab.reports.opening import recommendations
from routelab.lab.reports.state import (
    BROKEN,
    FINE,
    Outcome,
    advice_card,
    headline_tiles,
    state_card,
)
from routelab.lab.results.result import jsonable
from routelab.lab.results.summaries import Summary
from routelab.lab.running.options import RunOptions
from routelab.lab.running.plan import choose_classifiers
from routelab.lab.running.run import run_classifiers
from routelab.lab.running.spending import DEFAULT_MAX_COST, Spending
from routelab.store.database import Store
from routelab.store.queries import Window


class Lab(Protocol):
    """The workbench. In a notebook, an import may move it from the sample to the user's store."""

    store: Store

    def import_(self, *files: Path, config: Path | None) -> Summary: ...


def run_nightly(
    lab: Lab, path: Path, day: str | date | None, rebuild: bool, progress: Progress
) -> Summary:
    try:
        job = load_job(path)
    except ConfigError as error:
        if path.is_file():
            _report_bad_job_file(path, day, rebuild, error)
        raise
    night, folder = Night.named(day, job.timezone), user_path(job.out, start=path.parent)
    outcome: Outcome = {"night": str(night.day), "alarms": [], "report": None}
    run = _NightlyRun(lab, job, path, night, folder / str(night.day), progress, outcome)
    notes = run.notes
    try:
        with ending.exclusive_run(folder):
            try:
                run.execute(rebuild)
            except Exception as error:
                outcome |= ending.broken(outcome, error)
                notes += getattr(error, "__notes__", [])
                run.publish_failure()
            notes += ending.record_run(folder, outcome, night)
    except ReportError as error:
        outcome |= ending.broken(outcome, error)
    status, hook = outcome["status"], None if rebuild else job.webhook
    if hook and (hook.when == "always" or status != FINE):
        notes += ending.call_webhook(hook.url, outcome)
    if outcome["report"]:
        notes.append(f"The report is at {outcome['report']}")
    facts = outcome | {"exit_code": ending.EXIT_CODES[status]}
    return Summary("Nightly", f"{status.capitalize()}. {outcome['conclusion']}", facts, notes)


def _report_bad_job_file(
    path: Path, day: str | date | None, rebuild: bool, error: Exception
) -> None:
    """Tell the index, if there is one, and the webhook, as far as the file still names them."""
    job = valid_keys(path)
    night, folder = Night.named(day, job.timezone), user_path(job.out, start=path.parent)
    # The message may quote a value, and the store's and the webhook's are secrets.
    redact = Redactor(secrets_in_environment(), mark="***")
    message = redact(re.sub(r"\w+://[^\s\"]+", "***", str(error)))
    outcome: Outcome = {"night": str(night.day), "alarms": [], "report": None}
    outcome |= ending.broken(outcome, ConfigError(f"The job file cannot be loaded. {message}"))
    if (folder / LAST_RUN).is_file():
        with suppress(ReportError), ending.exclusive_run(folder):
            ending.record_run(folder, outcome, night, job_loaded=False)
    if job.webhook and not rebuild:
        ending.call_webhook(job.webhook.url, outcome)


@dataclass
class _NightlyRun:
    """The steps fill `outcome` and `notes` as they go, so a late failure loses no early finding."""

    lab: Lab
    job: Job
    path: Path
    night: Night
    folder: Path
    progress: Progress
    outcome: Outcome
    notes: list[str] = field(default_factory=list)
    stopped: str = ""
    """A sentence on why classifying stopped early, if it did."""
    watch: Watch | None = None

    @property
    def root(self) -> Path:
        return self.path.parent

    def execute(self, rebuild: bool) -> None:
        job, plan = self.job, self._plan_report()
        report.plan_jobs(plan, self.folder)  # A typo should cost no calls.
        if not rebuild:
            self.notes += self._import()
            if job.run:
                self.notes += self._classify_sample(job.run)

        store, earlier = self.lab.store, report.read_summary(self.folder)
        scope = Scope(store, self.night, job.axes, job.baseline, self.path)
        self.watch = watch = check(scope)
        self.outcome |= watch.to_dict() | {"status": watch.state}
        self.outcome["conclusion"] += self.stopped
        self.notes += watch.notes
        if not watch.items and earlier.get("items"):
            return  # An empty page must not replace a full one.

        candidate = earlier.get("candidate") if rebuild else None
        if job.retrain and watch.items and not rebuild:
            candidate = self._retrain(job.retrain)
        if candidate:
            self.outcome["candidate"] = candidate
            self.notes.append(candidate["conclusion"])

        axes = report.axes_to_report(store, job.axes, plan.window)
        try:
            self._publish(replace(plan, axes=axes, notebooks=plan.notebooks if watch.items else []))
        except NotebookError as error:
            if str(error) != error.public:
                error.add_note(str(error).removeprefix(error.public).strip())
            error.public += f" To try the night again with no paid call, run `{scope.rebuild()}`."
            raise

    def publish_failure(self) -> None:
        """Give a broken night a page with what was found, unless it has a whole report already."""
        earlier = report.read_summary(self.folder)
        if not earlier.get("items") or (self.watch and earlier.get("status") == BROKEN):
            with suppress(Exception):  # What broke the job may break this, and is reported already.
                self._publish(replace(self._plan_report(), notebooks=[]))

    def _publish(self, plan: report.ReportPlan) -> None:
        outcome = self.outcome
        chapters = list(night_page.chapters(self.watch, outcome)) if self.watch else []
        # Without an alarm the card shows the conclusion, which says this already.
        stopped = page.paragraph(self.stopped) if outcome["alarms"] and self.stopped else ""

        def opening(sections: Sequence[Section]) -> str:
            return (
                state_card(outcome, more=stopped)
                + advice_card(outcome, f"#{chapters[0].anchor}" if chapters else "")
                + recommendations(sections)
                + headline_tiles(outcome)
            )

        facts = {key: value for key, value in outcome.items() if key != "report"}
        cover = report.Cover(f"The night of {self.night.day}", opening, chapters, facts)
        _, notes = report.make_report(self.lab.store, plan, self.folder, cover, self.folder.parent)
        self.notes += notes
        outcome["report"] = str(self.folder / report.PAGE)

    def _path(self, written: str) -> Path:
        return user_path(written, start=self.root)

    def _plan_report(self) -> report.ReportPlan:
        job, night = self.job, self.night
        notebooks = [
            (str(self._path(name)) if name.endswith(".ipynb") else name, parameters or {})
            for entry in job.notebooks
            for name, parameters in entry.items()
        ]
        return report.ReportPlan(
            axes=[],
            window=night.window(),
            notebooks=notebooks,
            include_text=job.include_text,
            cell_timeout=job.cell_timeout,
            offered={"day": str(night.day), "timezone": night.zone},
            working_folder=self.root,
            zone=night.zone,
        )

    def _import(self) -> Iterator[str]:
        for step in self.job.imports:
            if not (files := matching_files(step, self.root)):
                yield f"No file matches {say.listing(step.files)}."
                continue
            options = step.model_dump(exclude={"files", "config"})
            config = self._path(step.config) if step.config else None
            with ending.withholding(DataError, f"{say.listing(step.files)} could not be imported"):
                yield self.lab.import_(*files, config=config, **options).conclusion()

    def _classify_sample(self, step: RunStep) -> Iterator[str]:
        """Bring each classifier's sample up to its size, so that a rerun pays for no second one."""
        config, window = self._path(step.config), self.night.window()
        chosen = choose_classifiers(
            ClassifierStack.from_config(config), RunOptions(step.classifiers)
        )
        with self.lab.store.read() as connection:
            sampled = sampled_already(connection, self.night)
        # Nobody watches a nightly run, so the default is as strict as a cap that was written down.
        max_cost = DEFAULT_MAX_COST if step.max_cost is None else step.max_cost
        spending = Spending(max_cost, step.max_calls)
        for name in (classifier.name for classifier in chosen):
            if (missing := step.sample - sampled.get(name, 0)) <= 0:
                continue
            options = RunOptions([name], window, sample=missing, concurrency=step.concurrency)
            refused = f"The key for {say.name(name)} is missing or was refused"
            with ending.withholding(CredentialError, refused):
                done = run_classifiers(
                    self.lab.store, config, options, self.progress, spending=spending
                )
            if done["stopped"]:
                self.stopped = f" The sample is incomplete, because {done['stopped']}."
            yield f"{say.name(name)}: {done.conclusion()}"

    def _retrain(self, step: RetrainStep) -> dict[str, Any]:
        from routelab.lab.training.candidate import beside_serving, describe
        from routelab.lab.training.train import train
        from routelab.learn.model import LocalModel

        folder, out = self._path(step.model), self._path(step.candidates) / str(self.night.day)
        serving, window = LocalModel.load(folder), Window(until=self.night.start(1))
        if out.resolve() == folder.resolve():
            raise DataError(f"{out} is the serving model, and a candidate must not replace it.")
        texts, axes = Texts(self.lab.store, shown=False), list(serving.axes)
        options = step.model_dump(exclude={"model", "candidates"})
        try:
            trained = train(texts, self.progress, out, axes=axes, window=window, **options)
        except TooLittleDataError as error:
            return {"folder": None, "axes": [], "conclusion": f"No model was trained. {error}"}
        compared = beside_serving(self.lab.store, trained, serving)
        promote = command("promote", str(out), to=str(folder))
        conclusion = f"{' '.join(map(describe, compared))} To serve it, run {promote}."
        return {"folder": str(out), "axes": jsonable(compared), "conclusion": conclusion}
