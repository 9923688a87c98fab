"""The nightly job, the check that it makes, and looking after what it leaves."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from routelab.analysis.result import jsonable
from routelab.analysis.summaries import Summary
from routelab.core import wording as say
from routelab.core.errors import DataError, ReportError, RoutelabError
from routelab.core.files import replacing
from routelab.core.locations import StrPath
from routelab.core.times import Moment, to_datetime
from routelab.workbench.base import Names, window
from routelab.workbench.reporting import ReportingMethods
from routelab.workbench.training import TrainingMethods

if TYPE_CHECKING:
    from routelab.nightly.job import Job, Night, RetrainStep
    from routelab.nightly.watch import Watch

EXIT_CODES = {"fine": 0, "job broken": 2, "quality dropped": 3, "no data": 4}
LAST_RUN = "last-run.json"
_WEBHOOK_SECONDS = 20


class NightlyMethods(ReportingMethods, TrainingMethods):
    def watch(
        self,
        day: str | date | None = None,
        *,
        axis: Names = None,
        timezone: str = "UTC",
        baseline_nights: int = 30,
    ) -> "Watch":
        """What got worse on a day, by default yesterday, beside the nights before it."""
        from routelab.nightly.job import Baseline, Night

        return self._watch(Night.named(day, timezone), axis, Baseline(nights=baseline_nights))

    def _watch(self, night: "Night", axis: Names, baseline: Any) -> "Watch":
        from routelab.nightly.watch import Watch

        axes = self._axes_to_report(axis)
        with self.store.read() as connection:
            return Watch(connection, night, axes, baseline)

    def nightly(
        self, job: StrPath = "nightly.yaml", day: str | date | None = None, *, rebuild: bool = False
    ) -> Summary:
        """Run a job file on this store. A job that breaks says so in `status`, and raises nothing.

        `rebuild` makes the night's report from what is stored, with no import, call or webhook.
        """
        from routelab.nightly.job import Night, load_job

        path = Path(job).expanduser()
        steps, root = load_job(path), path.parent
        night, folder = Night.named(day, steps.timezone), root / Path(steps.out).expanduser()
        notes: list[str] = []
        outcome: dict[str, Any] = {"night": str(night.day), "alarms": [], "report": None}
        try:
            with _only_run(folder):
                try:
                    outcome |= self._run_job(steps, root, night, folder, rebuild, notes)
                except Exception as error:
                    outcome |= _broken(error)
                _note_the_run(folder, outcome, notes)
        except ReportError as error:
            outcome |= _broken(error)
        if (
            steps.webhook
            and not rebuild
            and (steps.webhook.when == "always" or outcome["status"] != "fine")
        ):
            notes += _call_webhook(steps.webhook.url, outcome)
        notes += [f"The report is at {outcome['report']}"] if outcome["report"] else []
        sentence = f"{outcome['status'].capitalize()}. {outcome['conclusion']}"
        return Summary(
            "Nightly", sentence, outcome | {"exit_code": EXIT_CODES[outcome["status"]]}, notes
        )

    def _run_job(
        self, job: "Job", root: Path, night: "Night", folder: Path, rebuild: bool, notes: list[str]
    ) -> dict[str, Any]:
        from routelab.reports import page, report

        span = night.window()
        notebooks = {
            str(root / name) if name.endswith(".ipynb") else name: own or {}
            for name, own in job.notebooks.items()
        }
        report.plan_jobs(
            report.ReportPlan([], span, notebooks), folder
        )  # A typo should cost no calls.
        if not rebuild:
            notes += self._gather(job, root, night)
        watch = self._watch(night, job.axes, job.baseline)
        status = "no data" if not watch.items else "quality dropped" if watch.alarms else "fine"
        outcome: dict[str, Any] = watch.to_dict() | {"status": status}
        opening = "".join(
            page.finding(escape(it["message"]), it["advice"], alarm=True) for it in watch.alarms
        )
        opening = opening or page.finding(
            "What changed?", watch.conclusion(), alarm=not watch.items
        )
        if job.retrain and watch.items and not rebuild:
            outcome["candidate"] = self._retrain(job.retrain, root, night)
            opening += page.finding(
                "Is there a better local model?", outcome["candidate"]["conclusion"]
            )
            notes.append(outcome["candidate"]["conclusion"])
        axes = self._axes_to_report(job.axes)
        plan = report.ReportPlan(
            axes, span, notebooks if watch.items else {}, {}, job.include_text, job.cell_timeout
        )
        dated = folder / str(night.day)
        if (
            not watch.items and (dated / report.PAGE).exists()
        ):  # An empty page must not replace a full one.
            return outcome
        with report.draft_in(folder, ".night-") as draft:
            after = f'<h2>What was watched</h2><div class="output">{watch._repr_html_()}</div>'
            report.write_report(self.store, plan, draft, watch.title, (opening, after), outcome)
            report.publish(draft, dated)
        return outcome | {"report": str(dated / report.PAGE)}

    def _gather(self, job: "Job", root: Path, night: "Night") -> Iterator[str]:
        from routelab.nightly.job import matching_files

        for step in job.imports:
            if files := matching_files(step, root):
                options = step.model_dump(exclude={"files", "config"})
                yield self.import_(
                    files, config=step.config and root / step.config, **options
                ).conclusion()
        if job.run is not None:
            since, until = (to_datetime(night.start(days)) for days in (0, 1))
            options = job.run.model_dump(exclude={"config"})
            yield self.run(root / job.run.config, since=since, until=until, **options).conclusion()

    def _retrain(self, step: "RetrainStep", root: Path, night: "Night") -> dict[str, Any]:
        from routelab.learn.model import LocalModel
        from routelab.tuning.candidate import beside_serving, describe

        serving, out = LocalModel.load(root / step.model), Path(step.candidates, str(night.day))
        trained = self.train(
            root / out,
            axis=list(serving.axes),
            teacher=step.teachers,
            max_error=step.max_error,
            encoder=None if step.encoder == "none" else step.encoder,
            until=to_datetime(night.start(1)),
            max_rows=step.max_rows,
        )
        rows = beside_serving(self.store, trained, serving)
        said = (
            f"{' '.join(map(describe, rows))} To serve it: routelab promote {out} --to {step.model}"
        )
        candidate: dict[str, Any] = jsonable({"folder": str(out), "axes": rows, "conclusion": said})
        return candidate

    def promote(self, candidate: StrPath, to: StrPath) -> Summary:
        """Put a candidate in the serving model's place. A gateway picks it up by itself."""
        from routelab.tuning.candidate import promote

        kept = promote(Path(candidate), Path(to))
        sentence = f"{to} is now the model from {candidate}." + (
            f" The one before is at {kept}." if kept else ""
        )
        return Summary("Promote", sentence, {"model": str(to), "previous": kept and str(kept)})

    def forget(
        self,
        *,
        session: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Summary:
        """Delete the prompt text of a session or a period, for good. Verdicts and labels stay."""
        from routelab.store.erasing import erase_text

        if session is None and since is None and until is None:
            raise DataError(
                "Say whose text to delete: --session ID, or a period with --since and --until."
            )
        with self.store.write() as connection:
            erased = erase_text(connection, window(since, until), session)
        self.store.flush_log()
        notes = [
            "Models, exports and reports with text that were made earlier still hold what they held."
        ] * bool(erased)
        return Summary(
            "Forget", f"Deleted the text of {say.count(erased, 'item')}.", {"items": erased}, notes
        )


@contextmanager
def _only_run(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".nightly.lock", timeout=0).acquire()
    except Timeout:
        raise ReportError(
            f"Another nightly run is still writing to {folder}, so this one did nothing."
        ) from None
    except OSError as error:
        raise ReportError(f"Cannot write to {folder}: {error.strerror}.") from None
    with held:
        for leftover in folder.glob(".night-*"):  # From a run that was killed.
            shutil.rmtree(leftover, ignore_errors=True)
        yield


def _broken(error: Exception) -> dict[str, Any]:
    if isinstance(error, OSError):
        said = f"{error.strerror or type(error).__name__}."
    else:  # Another program's message may quote a prompt, and this one goes to a webhook.
        said = (
            str(error)
            if isinstance(error, RoutelabError)
            else f"routelab itself failed with {type(error).__name__}."
        )
    return {"status": "job broken", "conclusion": f"{said} Earlier reports are as they were."}


def _note_the_run(folder: Path, outcome: dict[str, Any], notes: list[str]) -> None:
    from routelab.nightly.index import write_index

    try:
        with replacing(folder / LAST_RUN) as draft:
            draft.write_text(
                json.dumps({key: outcome[key] for key in ("night", "status", "conclusion")}),
                encoding="utf-8",
            )
        write_index(folder, outcome)
    except DataError as error:
        notes.append(f"The index was not brought up to date. {error}")


def _call_webhook(url: str, outcome: dict[str, Any]) -> list[str]:
    import httpx

    # Chat services show `text`, and would act on a label such as <!channel>.
    text = escape(
        f"routelab, {outcome['night']}: {outcome['status']}. {outcome['conclusion']}", quote=False
    )
    body = {"text": text} | {
        key: outcome[key] for key in ("night", "status", "conclusion", "alarms")
    }
    with suppress(httpx.HTTPError, httpx.InvalidURL):
        if httpx.post(url, json=body, timeout=_WEBHOOK_SECONDS).is_success:
            return []
    return ["The webhook did not accept the message."]  # Its URL is a secret.
