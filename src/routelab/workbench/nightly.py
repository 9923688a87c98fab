"""The nightly job, the check that it makes, and looking after what it leaves."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routelab.core import wording as say
from routelab.core.errors import (
    CredentialError,
    DataError,
    ReportError,
    TooLittleDataError,
)
from routelab.core.locations import StrPath, user_path
from routelab.core.times import to_datetime
from routelab.lab.results.result import jsonable
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Names
from routelab.workbench.reporting import ReportingMethods
from routelab.workbench.training import TrainingMethods

if TYPE_CHECKING:
    from routelab.lab.nightly.job import Baseline, Job, Night, RetrainStep, RunStep
    from routelab.lab.nightly.watch import Watch


class NightlyMethods(ReportingMethods, TrainingMethods):
    def watch(
        self,
        day: str | date | None = None,
        *,
        axis: Names = None,
        timezone: str = "UTC",
        baseline_nights: int = 30,
    ) -> "Watch":
        """What got worse on a day, by default yesterday, beside the nights before it.

        The day "latest" is the last one that had traffic, and today only if no other had any.
        """
        from routelab.lab.nightly.job import MOST_BASELINE_NIGHTS, Baseline, Night
        from routelab.lab.nightly.traffic import latest_night

        if not 1 <= baseline_nights <= MOST_BASELINE_NIGHTS:
            raise DataError(
                f"baseline_nights is {baseline_nights}. Give 1 to {MOST_BASELINE_NIGHTS}."
            )
        night = Night.named(None if day == "latest" else day, timezone)
        if day == "latest":
            with self.store.read() as connection:
                night = latest_night(connection, night)
        return self._watch(night, axis, Baseline(nights=baseline_nights))

    def _watch(self, night: "Night", axis: Names, baseline: "Baseline") -> "Watch":
        from routelab.lab.nightly.traffic import load_traffic
        from routelab.lab.nightly.watch import Watch, nights_to_read

        axes, nights = self._axes_to_report(axis), nights_to_read(night, baseline)
        with self.store.read() as connection:
            return Watch(load_traffic(connection, night, nights, axes), night, baseline)

    def nightly(
        self, job: StrPath = "nightly.yaml", day: str | date | None = None, *, rebuild: bool = False
    ) -> Summary:
        """Run a job file on this store. A job that breaks says so in `status`, and raises nothing.

        `rebuild` makes the night's report from what is stored, with no import, call or webhook.
        """
        from routelab.lab.nightly import outcome as ending
        from routelab.lab.nightly.job import Night, load_job

        path = user_path(job)
        steps, root = load_job(path), path.parent
        night, folder = Night.named(day, steps.timezone), user_path(steps.out, start=root)
        notes: list[str] = []
        outcome: dict[str, Any] = {"night": str(night.day), "alarms": [], "report": None}
        try:
            with ending.only_run(folder):
                try:
                    self._run_job(steps, root, night, rebuild, outcome, notes)
                except Exception as error:
                    outcome |= ending.broken(outcome, error)
                    notes += getattr(error, "__notes__", [])
                notes += ending.note_the_run(folder, outcome, rebuild)
        except ReportError as error:
            outcome |= ending.broken(outcome, error)
        status, hook = outcome["status"], None if rebuild else steps.webhook
        if hook and (hook.when == "always" or status != ending.FINE):
            notes += ending.call_webhook(hook.url, outcome)
        notes += [f"The report is at {outcome['report']}"] if outcome["report"] else []
        facts = outcome | {"exit_code": ending.EXIT_CODES[status]}
        return Summary("Nightly", f"{status.capitalize()}. {outcome['conclusion']}", facts, notes)

    def _run_job(
        self,
        job: "Job",
        root: Path,
        night: "Night",
        rebuild: bool,
        outcome: dict[str, Any],
        notes: list[str],
    ) -> None:
        """Fills `outcome` and `notes` as it goes, so that a late failure loses no early finding."""
        from routelab.lab.nightly.outcome import DROPPED, FINE, NO_DATA
        from routelab.lab.reports import page, report

        dated = user_path(job.out, start=root) / str(night.day)
        notebooks = {
            str(user_path(name, start=root)) if name.endswith(".ipynb") else name: own or {}
            for name, own in job.notebooks.items()
        }
        offered = {"day": str(night.day), "timezone": night.zone}
        plan = report.ReportPlan(
            [], night.window(), notebooks, {}, job.include_text, job.cell_timeout, offered, root
        )
        report.plan_jobs(plan, dated)  # A typo should cost no calls.
        if not rebuild:
            notes += self._import_new(job, root)
            notes += self._sample(job.run, root, night) if job.run else []

        watch = self._watch(night, job.axes, job.baseline)
        status = NO_DATA if not watch.items else DROPPED if watch.alarms else FINE
        outcome |= watch.to_dict() | {"status": status}
        notes += [*dict.fromkeys(it["advice"] for it in watch.alarms), *watch.notes]
        if not watch.items and (dated / report.PAGE).exists():
            return  # An empty page must not replace a full one.
        opening = "".join(
            page.finding(escape(it["message"]), it["advice"], alarm=True) for it in watch.alarms
        ) or page.finding("What changed?", watch.conclusion(), alarm=not watch.items)

        candidate = report.read_summary(dated).get("candidate") if rebuild else None
        if job.retrain and watch.items and not rebuild:
            candidate = self._retrain(job.retrain, root, night)
        if candidate:
            outcome["candidate"] = candidate
            opening += page.finding("Is there a better local model?", candidate["conclusion"])
            notes.append(candidate["conclusion"])

        axes = self._axes_to_report(job.axes, plan.window)
        plan = replace(plan, axes=axes, notebooks=notebooks if watch.items else {})
        watched = f'<h2>What was watched</h2><div class="output">{watch._repr_html_()}</div>'
        facts = {key: it for key, it in outcome.items() if key != "report"}
        with report.draft_in(self.store, plan, dated.parent) as draft:
            around = (opening, watched if watch.items else "")
            report.write_report(self.store, plan, draft, watch.title, around, facts)
            notes += report.publish(self.store, plan, draft, dated)
        outcome["report"] = str(dated / report.PAGE)

    def _import_new(self, job: "Job", root: Path) -> Iterator[str]:
        from routelab.lab.nightly.job import matching_files
        from routelab.lab.nightly.outcome import withholding

        for step in job.imports:
            if not (files := matching_files(step, root)):
                yield f"No file matches {say.listing(step.files)}."
                continue
            options = step.model_dump(exclude={"files", "config"})
            with withholding(DataError, f"{say.listing(step.files)} could not be imported"):
                added = self.import_(files, config=step.config and root / step.config, **options)
            yield added.conclusion()

    def _sample(self, step: "RunStep", root: Path, night: "Night") -> Iterator[str]:
        """Bring each classifier's sample up to its size, so that a rerun pays for no second one."""
        from routelab.classifiers.stack import ClassifierStack
        from routelab.lab.nightly.outcome import withholding
        from routelab.lab.nightly.traffic import sampled_already
        from routelab.lab.running.options import RunOptions
        from routelab.lab.running.plan import choose_classifiers
        from routelab.lab.running.spending import Spending

        config = user_path(step.config, start=root)
        stack, wanted = ClassifierStack.from_config(config), RunOptions(step.classifiers)
        with self.store.read() as connection:
            held = sampled_already(connection, night)
        spending = Spending(step.max_cost, step.max_calls)
        for name in (it.name for it in choose_classifiers(stack, wanted)):
            if (short := step.sample - held.get(name, 0)) <= 0:
                continue
            with withholding(CredentialError, f"The key for {name} is missing or was refused"):
                options = RunOptions(
                    [name], night.window(), sample=short, concurrency=step.concurrency
                )
                done = self._run(config, options, spending=spending)
            yield f"{name}: {done.conclusion()}"

    def _retrain(self, step: "RetrainStep", root: Path, night: "Night") -> dict[str, Any]:
        from routelab.lab.training.candidate import beside_serving, describe
        from routelab.learn.model import LocalModel

        folder, out = (user_path(it, start=root) for it in (step.model, step.candidates))
        serving, out = LocalModel.load(folder), out / str(night.day)
        if out.resolve() == folder.resolve():
            raise DataError(f"{out} is the serving model, and a candidate must not replace it.")
        try:
            trained = self.train(
                out,
                axis=list(serving.axes),
                teacher=step.teachers,
                max_error=step.max_error,
                encoder=step.encoder,
                until=to_datetime(night.start(1)),
                max_rows=step.max_rows,
                replace=True,
            )
        except TooLittleDataError as error:
            return {"folder": None, "axes": [], "conclusion": f"None was trained. {error}"}
        rows = beside_serving(self.store, trained, serving)
        command = shlex.join(["routelab", "promote", str(out), "--to", str(folder)])
        said = f"{' '.join(map(describe, rows))} To serve it: {command}"
        return {"folder": str(out), "axes": jsonable(rows), "conclusion": said}

    def promote(self, candidate: StrPath, to: StrPath) -> Summary:
        """Put a candidate in the serving model's place. A gateway picks it up by itself."""
        from routelab.lab.training.candidate import promote

        kept = promote(user_path(candidate), user_path(to))
        sentence = f"{to} is now the model from {candidate}." + (
            f" The one before is at {kept}." if kept else ""
        )
        return Summary("Promote", sentence, {"model": str(to), "previous": kept and str(kept)})
