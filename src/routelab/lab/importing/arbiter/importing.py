"""One import of an Arbiter store, from where the last one stopped."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from routelab.config.loader import load_config
from routelab.core import wording as say
from routelab.core.hashing import version_hash
from routelab.core.progress import Progress
from routelab.lab.importing.arbiter.profiles import Profiles, declared_in
from routelab.lab.importing.arbiter.reader import Position, Reader, Waiting
from routelab.lab.importing.arbiter.source import Row, Source, open_source
from routelab.lab.importing.arbiter.survey import Survey
from routelab.lab.importing.rows import Findings, ImportOptions
from routelab.store import queries
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.ingest import Ingest

_BOOKMARK = "arbiter imports"


def import_arbiter(
    path: Path,
    connection: Connection,
    ingest: Ingest,
    options: ImportOptions,
    findings: Findings,
    progress: Progress,
) -> None:
    configured = None if options.config is None else declared_in(load_config(options.config))
    marks: dict[str, dict[str, Any]] = read_bookmark(connection, _BOOKMARK) or {}
    with open_source(path) as source:
        if not (oldest := source.rows("TRUE ORDER BY id LIMIT 1")):
            findings.note(f"{path} has no rows.")
            return
        scope = options.source or _scope_of(source, oldest[0], marks)
        mark = marks.get(scope, {})
        resumes = _holds_last_row(source, mark)
        if resumes and configured and not mark["declared"] and mark["first"] == _print(oldest[0]):
            ingest.withdraw(scope, [tuple(it) for it in mark["classifiers"]])
            resumes, mark = False, {}
            findings.note(f"{path} was read again, to give its classifiers the config's names.")
        position = _position(mark) if resumes else Position()
        declared = configured or mark.get("declared", [])

        labels = {
            axis.name: queries.label_names(connection, axis).values()
            for axis in queries.list_axes(connection)
        }
        survey = Survey(source, position.last_id, mark["sample"] if resumes else [], labels)
        [(last_id,)] = source.ask("SELECT max(id) FROM requests")
        progress.start(f"Importing {path.name}", last_id - max(position.last_id, oldest[0].id - 1))
        reader = Reader(source, scope, Profiles(source, survey, declared), position, str(path))
        ingest.add(reader.records(findings, progress), str(path), from_gateway=True)

        identities = {(it.name, it.type, it.version): it.definition for it in reader.used}
        ingest.define({key: it for key, it in identities.items() if it is not None})
        marks[scope] = {
            "first": mark.get("first") or _print(oldest[0]),
            "last": _print(source.rows("id = ?", last_id)[0]),
            "last_id": last_id,
            "axes_in_use": position.axes_in_use,
            "waiting": {key: astuple(it) for key, it in position.waiting.items()},
            "sample": survey.rows_to_remember,
            "declared": declared,
            "classifiers": list({*map(tuple, mark.get("classifiers", ())), *identities}),
        }
    write_bookmark(connection, _BOOKMARK, marks)
    _explain(path, reader, {it["name"] for it in declared}, findings)


def _print(row: Row) -> str:
    return version_hash(row.id, str(row.trace_id), str(row.ts))


def _holds_last_row(source: Source, mark: dict[str, Any]) -> bool:
    found = source.rows("id = ?", mark["last_id"]) if mark else []
    return bool(found) and _print(found[0]) == mark["last"]


def _scope_of(source: Source, oldest: Row, marks: dict[str, dict[str, Any]]) -> str:
    """A store is known by its rows, so that it may be moved, copied or pruned."""
    for scope, mark in marks.items():
        if mark["first"] == _print(oldest) or _holds_last_row(source, mark):
            return scope
    return f"arbiter-{_print(oldest)[:8]}"


def _position(mark: dict[str, Any]) -> Position:
    waiting = {key: Waiting(*fields) for key, fields in mark["waiting"].items()}
    return Position(mark["last_id"], tuple(mark["axes_in_use"]), waiting)


def _explain(path: Path, reader: Reader, declared: set[str], findings: Findings) -> None:
    if reader.used:
        findings.note(
            "Arbiter keeps no probabilities, no labels and no row for a heuristic. Calibration has "
            "only the decision models' confidence, at two decimals; an llm's is always 1. "
            "Accuracy needs labels (`routelab label`), and a heuristic needs `routelab run`."
        )
    if unnamed := sorted({it.name for it in reader.used} - declared):
        findings.note(
            f"{path}: {say.listing(unnamed)} "
            + (
                "could not be found in the config, and took the name of the model."
                if declared
                else "took the name of the model. --config gives real names, axes and escapes."
            )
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
            f"{path}: of several questions on {say.listing(axes)}, Arbiter records only the last, "
            "so those verdicts are not the whole set. `routelab run` gets the rest."
        )
