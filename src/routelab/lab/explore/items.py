"""The requests of a selection, as a table."""

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.evaluation.design import Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.explore.finder import Finder
from routelab.lab.explore.selection import ItemSelection
from routelab.lab.results.examples import Examples, examples
from routelab.store import queries
from routelab.store.column_reads import fetch_by_ids
from routelab.store.listing import as_times
from routelab.store.schema import FAILED, OUTCOMES, items, verdicts


def list_items(texts: Texts, selection: ItemSelection, limit: int | None) -> Examples:
    if limit is not None and limit < 0:
        raise DataError(f"{option('limit')} is {limit}. Give 0 or more.")
    finder = Finder.load(texts, selection, selection.period() or selection.night_window())
    return list_found(finder, selection, limit)


def list_found(finder: Finder, selection: ItemSelection, limit: int | None) -> Examples:
    found = finder.find(selection)
    table = _table(finder, found.at[:limit], selection)
    return examples(table, len(found.at), notes=found.notes)


def _table(finder: Finder, at: Ints, selection: ItemSelection) -> pd.DataFrame:
    evidence = finder.evidence
    item_ids = evidence.item_ids[at]
    table = finder.texts.of(item_ids)
    table["label"] = _named(evidence, evidence.any_label[at]).where(evidence.any_label[at] != 0)
    if selection.classifier is not None:
        judged = finder.classifier(selection.classifier)
        rows = judged.at.searchsorted(at)
        table["verdict"] = _named(evidence, judged.answer[rows])
        table["confidence"] = finder.confidence(judged, rows)
        outcomes = pd.array([outcome.value for outcome in OUTCOMES], "str")
        table["outcome"] = outcomes.take(judged.column("outcome")[rows])
    for name, judged in evidence.classifiers.items():
        if name != selection.classifier:
            is_taken = name in table or name in ("text", "session", "time")
            table[f"{name} (verdict)" if is_taken else name] = _answers(evidence, judged, at)
    with finder.texts.store.read() as connection:
        query = select(*items.c["id", "session", "seen_at"])
        stored = fetch_by_ids(connection, query, items.c.id, item_ids).set_index("id").loc[item_ids]
        if selection.outcome == "failed" and finder.texts.shown:  # An error may quote the prompt.
            errors = _errors(connection, evidence, item_ids, selection.classifier)
            table["rationale"] = errors.reindex(item_ids).astype("str").array
    stored = stored.reset_index(drop=True)
    table["session"] = stored["session"].astype("str")
    table["time"] = as_times(stored["seen_at"]).dt.tz_convert(selection.timezone)
    return table


def _errors(
    connection: Connection, evidence: Evidence, item_ids: Ints, classifier: str | None
) -> "pd.Series[str]":
    """By item, why its last failed call failed."""
    query = select(*verdicts.c["id", "item_id", "rationale"]).where(
        verdicts.c.axis_id == evidence.axis.id,
        verdicts.c.outcome == FAILED,
        verdicts.c.rationale.is_not(None),
    )
    if classifier is not None:
        own = queries.pick_classifiers(queries.classifiers(connection), classifier)
        query = query.where(verdicts.c.classifier_id.in_(own))
    found = fetch_by_ids(connection, query, verdicts.c.item_id, item_ids)
    return found.sort_values("id").groupby("item_id")["rationale"].last()


def _answers(evidence: Evidence, judged: ClassifierVerdicts, at: Ints) -> "pd.Series[str]":
    """A classifier's answer on each of these items, and nothing on those that it did not see."""
    rows = np.minimum(judged.at.searchsorted(at), len(judged.at) - 1)
    return _named(evidence, judged.answer[rows]).where(judged.at[rows] == at)


def _named(evidence: Evidence, codes: Ints) -> "pd.Series[str]":
    names = [evidence.vocabulary.name(code) for code in range(codes.max(initial=0) + 1)]
    return pd.Series(pd.array(names, "str").take(codes))
