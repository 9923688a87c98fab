"""How a run ended, and how that is reported: in files, and to a webhook."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from html import escape
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock, Timeout

from routelab.config.document import VARIABLE
from routelab.core.errors import DataError, ReportError, RoutelabError
from routelab.core.files import remove_abandoned_drafts, replacing
from routelab.lab.nightly.index import write_index

Outcome = dict[str, Any]

FINE, BROKEN, DROPPED, NO_DATA = "fine", "job broken", "quality dropped", "no data"
EXIT_CODES = {FINE: 0, BROKEN: 2, DROPPED: 3, NO_DATA: 4}
LAST_RUN = "last-run.json"
_SUMMARY_KEYS = ("night", "status", "conclusion")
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
    if isinstance(error, RoutelabError):
        message = str(error)
    elif isinstance(error, OSError):
        message = f"{error.strerror or type(error).__name__}."
    else:  # Another program's message may quote a prompt, and this one goes to a webhook.
        message = f"routelab itself failed with {type(error).__name__}."
    found = f" Before that it found: {outcome['conclusion']}" if outcome["alarms"] else ""
    return {"status": BROKEN, "conclusion": f"{message} Earlier reports are as they were.{found}"}


def record_run(folder: Path, outcome: Outcome, rebuilt: bool) -> list[str]:
    """Update `last-run.json` and the index. A rebuild does not count as the last run."""
    last = {key: outcome[key] for key in _SUMMARY_KEYS}
    try:
        if rebuilt:
            with suppress(OSError, ValueError, KeyError, TypeError):
                saved = json.loads((folder / LAST_RUN).read_bytes())
                last = {key: saved[key] for key in _SUMMARY_KEYS}
        else:
            with replacing(folder / LAST_RUN, private=False) as draft:
                draft.write_text(json.dumps(last), encoding="utf-8")
        write_index(folder, last)
    except DataError as error:
        return [f"The index was not brought up to date. {error}"]
    return []


def call_webhook(url: str, outcome: Outcome) -> list[str]:
    """Post the outcome. Return what went wrong, without the URL, which is a secret."""
    if unset := VARIABLE.search(url):
        return [f"The webhook was not called, since {unset[1]} is not set."]
    # Chat services show `text`, and would act on a label such as <!channel>.
    text = "routelab, {night}: {status}. {conclusion}".format_map(outcome)
    body = {"text": escape(text, quote=False)} | {
        key: outcome[key] for key in (*_SUMMARY_KEYS, "alarms")
    }
    try:
        reply = httpx.post(url, json=body, timeout=_WEBHOOK_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return [f"The webhook could not be reached ({type(error).__name__})."]
    return [] if reply.is_success else [f"The webhook answered with status {reply.status_code}."]
