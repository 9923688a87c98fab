"""One import of an Arbiter store, from where the last one stopped."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from routelab.config.loader import load_config
from routelab.core import wording as say
from routelab.core.hashing import version_hash
from routelab.core.interface import command, option
from routelab.core.progress import Progress
from routelab.lab.importing.arbiter.profiles import Profiles, declared_in
from routelab.lab.importing.arbiter.reader import PendingRequest, Position, Reader
from routelab.lab.importing.arbiter.source import Row, Source, open_source
from routelab.lab.importing.arbiter.survey import Survey
from routelab.lab.importing.rows import Findings, ImportOptions
from routelab.store import queries
from routelab.store.bookmarks import ARBITER_IMPORTS, read_bookmark, write_bookmark
from routelab.store.ingest import Ingest


def import_arbiter(
    path: Path,
    connection: Connection,
    ingest: Ingest,
    options: ImportOptions,
    findings: Findings,
    progress: Progress,
) -> None:
    config = None if options.config is None else load_config(options.config)
    configured = None if config is None else declared_in(config)
    bookmarks: dict[str, dict[str, Any]] = read_bookmark(connection, ARBITER_IMPORTS) or {}
    with open_source(path) as source:
        if not (oldest := source.rows("TRUE ORDER BY id LIMIT 1")):
            findings.note(f"{path} has no rows.")
            return
        scope = options.source or _scope_of(source, oldest[0], bookmarks)
        bookmark = bookmarks.get(scope, {})
        resumes = _holds_last_row(source, bookmark)
        if (
            resumes
            and configured
            and not bookmark["declared"]
            and bookmark["first"] == _fingerprint(oldest[0])
        ):
            ingest.withdraw(scope, [tuple(identity) for identity in bookmark["classifiers"]])
            resumes, bookmark = False, {}
            findings.note(f"{path} was read again, to give its classifiers the config's names.")
        position = _position(bookmark) if resumes else Position()
        declared = configured or bookmark.get("declared", [])

        labels = {
            axis.name: queries.label_names(connection, axis).values()
            for axis in queries.list_axes(connection)
        }
        survey = Survey(source, labels)
        survey.read(position.last_id, bookmark["sample"] if resumes else [])
        [(last_id,)] = source.query("SELECT max(id) FROM requests")
        progress.start(f"Importing {path.name}", last_id - max(position.last_id, oldest[0].id - 1))
        profiles, catalog = Profiles(source, survey, declared), config.catalog if config else {}
        reader = Reader(source, scope, profiles, position, str(path), catalog)
        ingest.add(reader.records(findings, progress), str(path), from_gateway=True)

        identities = {
            (profile.name, profile.type, profile.version): profile.definition
            for profile in reader.used
        }
        ingest.define(
            {key: definition for key, definition in identities.items() if definition is not None}
        )
        bookmarks[scope] = {
            "first": bookmark.get("first") or _fingerprint(oldest[0]),
            "last": _fingerprint(source.rows("id = ?", last_id)[0]),
            "last_id": last_id,
            "axes_in_use": position.axes_in_use,
            "waiting": {key: astuple(request) for key, request in position.waiting.items()},
            "sample": survey.rows_to_remember,
            "declared": declared,
            "classifiers": list({*map(tuple, bookmark.get("classifiers", ())), *identities}),
        }
    write_bookmark(connection, ARBITER_IMPORTS, bookmarks)
    _note_gaps(path, reader, {classifier["name"] for classifier in declared}, findings)


def _fingerprint(row: Row) -> str:
    return version_hash(row.id, str(row.trace_id), str(row.ts))


def _holds_last_row(source: Source, bookmark: dict[str, Any]) -> bool:
    found = source.rows("id = ?", bookmark["last_id"]) if bookmark else []
    return bool(found) and _fingerprint(found[0]) == bookmark["last"]


def _scope_of(source: Source, oldest: Row, bookmarks: dict[str, dict[str, Any]]) -> str:
    """Name the id source. A store is recognised by its rows, so it may be moved or pruned."""
    for scope, bookmark in bookmarks.items():
        if bookmark["first"] == _fingerprint(oldest) or _holds_last_row(source, bookmark):
            return scope
    return f"arbiter-{_fingerprint(oldest)[:8]}"


def _position(bookmark: dict[str, Any]) -> Position:
    waiting = {key: PendingRequest(*fields) for key, fields in bookmark["waiting"].items()}
    return Position(bookmark["last_id"], tuple(bookmark["axes_in_use"]), waiting)


def _note_gaps(path: Path, reader: Reader, declared: set[str], findings: Findings) -> None:
    if reader.used:
        findings.note(
            f"Arbiter keeps no labels, so get some with {command('label')} to measure accuracy. It "
            f"keeps no row for a heuristic either: {command('run')} gets those verdicts. There are "
            "no probabilities, only a decision model's confidence; an llm's is always 1."
        )
    if unnamed := sorted({profile.name for profile in reader.used} - declared):
        advice = f"Give {option('config')} to get the real names, axes and escape labels."
        findings.note(
            f"{path}: {say.listing(map(say.name, unnamed))} took the name of the model. "
            + ("They could not be found in the config." if declared else advice)
        )
    if cut := reader.tally["cut"]:
        findings.note(
            f"{path}: {say.count(cut, 'request has', 'requests have')} only a part of the text, "
            "which can be labelled but not trained on or run again. Arbiter keeps whole texts "
            "with storage.capture_content."
        )
    if blank := reader.tally["no text"]:
        findings.note(
            f"{path}: {say.count(blank, 'request has', 'requests have')} no text, which rules out "
            "labelling, training and running again."
        )
    if axes := reader.partly_recorded_axes:
        findings.note(
            f"{path}: of several questions on {say.listing(map(say.name, axes))}, Arbiter records only the last, "
            f"so those verdicts are not the whole set. {command('run')} gets the rest."
        )
