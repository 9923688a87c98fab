"""How a run ended, and how that is reported: in files, and to a webhook."""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from routelab.config.document import VARIABLE
from routelab.core import times
from routelab.core.errors import DataError, ReportError, RoutelabError
from routelab.core.files import remove_abandoned_drafts
from routelab.lab.evidence.nights import Night
from routelab.lab.nightly.history import STATE_KEYS, History
from routelab.lab.nightly.index import link_pages, nights_with_pages, write_index
from routelab.lab.reports.failures import NotebookError
from routelab.lab.reports.state import BROKEN, DROPPED, FINE, NO_DATA, Outcome

EXIT_CODES = {FINE: 0, BROKEN: 2, DROPPED: 3, NO_DATA: 4}
_WEBHOOK_SECONDS = 20


@contextmanager
def exclusive_run(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".nightly.lock", timeout=0).acquire()
    except Timeout:
        raise ReportError(
            f"Another nightly run is still writing to {folder}, so this one did nothing."
        ) from None
    except OSError as error:
        raise ReportError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        remove_abandoned_drafts(folder)
        yield


@contextmanager
def withholding(kind: type[RoutelabError], message: str) -> Iterator[None]:
    """Hide the message of an error that may quote a prompt: it is printed, but not saved or sent."""
    try:
        yield
    except kind as error:
        failure = kind(f"{message}; the job's output says why.")
        failure.add_note(str(error))
        raise failure from None


def broken(outcome: Outcome, error: Exception) -> Outcome:
    """Describe a failure, keeping any alarms that were found before it."""
    if isinstance(error, NotebookError):
        message = error.public
    elif isinstance(error, RoutelabError):
        message = str(error)
    elif isinstance(error, OSError):
        message = f"{error.strerror or type(error).__name__}."
    else:  # Another program's message may quote a prompt, and this one goes to a webhook.
        message = f"routelab itself failed with {type(error).__name__}."
    found = f" Before that it found: {outcome['conclusion']}" if outcome["alarms"] else ""
    conclusion = f"{message} Earlier reports are as they were.{found}"
    return {"status": BROKEN, "error": message, "conclusion": conclusion}


def record_run(folder: Path, outcome: Outcome, night: Night, job_loaded: bool = True) -> list[str]:
    """Bring the history, the index and the links between nights up to date. Return notes."""
    if night.start() > times.now():  # A mistyped date would stay the newest night until it came.
        return ["That day has not begun, so the index leaves it out."]
    history = History.load(folder)
    history.bad_job_file = None if job_loaded else outcome
    if job_loaded or outcome["night"] not in history.nights:
        history.add(outcome)
    try:
        history.save(folder)
        write_index(folder, history, night.zone)
        link_pages(folder, nights_with_pages(folder, history))
    except (DataError, OSError) as error:
        return [f"The index was not brought up to date. {error}"]
    return []


def call_webhook(url: str, outcome: Outcome) -> list[str]:
    """Post the outcome. Return what went wrong, without the URL, which is a secret."""
    if unset := VARIABLE.search(url):
        return [f"The webhook was not called, since {unset[1]} is not set."]
    # Chat services show `text`, and would act on a label such as <!channel>.
    text = "routelab, {night}: {status}. {conclusion}".format_map(outcome)
    if report := outcome.get("report"):
        text += f" The report is at {report}"
    body = {"text": escape(text, quote=False)} | {
        key: outcome[key] for key in (*STATE_KEYS, "alarms")
    }
    body["report"] = report
    try:
        reply = httpx.post(url, json=body, timeout=_WEBHOOK_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return [f"The webhook could not be reached ({type(error).__name__})."]
    return [] if reply.is_success else [f"The webhook answered with status {reply.status_code}."]
