"""Items with a weak and a strong outcome, and the forecasts that judges made for them."""

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.progress import Progress
from routelab.core.verdict import BOUNDARY, STRONG_CORRECT, UNMATCHED, WEAK_CORRECT, Outcome
from routelab.core.wording import listing
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.scores import mean_cost
from routelab.lab.training.training_set import TrainingSet
from routelab.lab.tuning.thresholds.threshold import VERDICT_COLUMNS, latest_version
from routelab.learn.model import LocalModel
from routelab.routing.judges import steps_for
from routelab.store import queries
from routelab.store.queries import Window
from routelab.store.traffic import stored_requests

LOCAL_JUDGE = "local-judge"
FEWEST_GROUPS = 10
MOST_TRAINING_ROWS = 30_000


def has_outcomes(connection: Connection) -> bool:
    return {WEAK_CORRECT, STRONG_CORRECT} <= {it.name for it in queries.list_axes(connection)}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each array has an entry for every item of `evidence`."""

    evidence: Evidence
    known: Flags
    weak: Flags
    strong: Flags


@dataclass(frozen=True, eq=False)
class Forecast:
    """One judge on the items that have both outcomes and that it was not trained on."""

    name: str
    style: int
    at: Ints
    p_solve: Floats
    """NaN where it gave none."""
    steps: Ints
    design: Design
    folds: Ints
    cost: float
    """Of one verdict, or NaN."""
    version: str | None = None


def load_outcomes(connection: Connection, window: Window, wanted: list[str]) -> Outcomes:
    if not has_outcomes(connection):
        raise TooLittleDataError(
            f"The store has no outcomes. Import a table with the columns text, {WEAK_CORRECT} and "
            f"{STRONG_CORRECT}."
        )
    weak = load_evidence(connection, WEAK_CORRECT, window, wanted, VERDICT_COLUMNS)
    strong = load_evidence(connection, STRONG_CORRECT, window)
    known = (weak.label != 0) & (strong.label != 0)
    if not known.any():
        raise TooLittleDataError(f"No item has labels on both {WEAK_CORRECT} and {STRONG_CORRECT}.")
    return Outcomes(weak, known, _solved(weak), _solved(strong))


def _solved(evidence: Evidence) -> Flags:
    words = evidence.vocabulary
    if others := set(np.unique(evidence.label).tolist()) - {0, words.find("yes"), words.find("no")}:
        raise DataError(
            f"The labels on {evidence.axis.name} must be yes or no, and some are "
            f"{listing(sorted(map(words.name, others)))}."
        )
    solved: Flags = evidence.label == words.find("yes")
    return solved


def _labelled(outcomes: Outcomes, at: Ints, weight: Floats) -> tuple[Flags, Design]:
    has_label, design = outcomes.evidence.labelled(at, weight)
    both = outcomes.known[at]
    return both, design if both[has_label].all() else design.take(both[has_label])


def stored_forecast(
    connection: Connection, outcomes: Outcomes, judged: ClassifierVerdicts, unmatched_steps: int
) -> Forecast | None:
    """As a capability router would read its latest version. None if too little can be read."""
    evidence = outcomes.evidence
    current, version, _ = latest_version(connection, judged)
    both, design = _labelled(outcomes, judged.at[current], judged.weight[current])
    at = judged.at[current][both]
    find = evidence.vocabulary.find
    wanted = {int(judged.column("classifier_id")[current][0]): judged.name}
    p_solve, steps = np.full(len(at), np.nan), np.zeros(len(at), dtype=np.int64)
    ids = evidence.item_ids[at].tolist()
    for row, stored_request in enumerate(stored_requests(connection, ids, wanted, latest=True)):
        said = stored_request.verdicts[judged.name]
        options = said[WEAK_CORRECT].probabilities or [said[WEAK_CORRECT].value or ""]
        yes = next((name for name in options if find(name) == find("yes")), "yes")
        p_solve[row] = said[WEAK_CORRECT].score_for(yes)
        if boundary := said.get(BOUNDARY):
            escaped = boundary.outcome is Outcome.ESCAPED
            steps[row] = steps_for(UNMATCHED if escaped else boundary.value, unmatched_steps)
    if len(np.unique(design.groups[~np.isnan(p_solve)])) < FEWEST_GROUPS:
        return None
    folds, cost = folds_of(design.groups), mean_cost(judged)
    return Forecast(judged.name, judged.style, at, p_solve, steps, design, folds, cost, version)


class LocalJudge(NamedTuple):
    forecast: Forecast
    model: LocalModel | None
    notes: list[str]


def local_judge(
    outcomes: Outcomes,
    rows: TrainingSet,
    encoder: str | os.PathLike[str] | None,
    keep: bool,
    progress: Progress,
) -> LocalJudge:
    """Out-of-fold forecasts and, with `keep`, the judge that is fitted on every row."""
    from routelab.learn.judge import JudgeTrainer

    both, design = _labelled(outcomes, rows.at, np.ones(len(rows.at)))
    at, places = rows.at[both], np.flatnonzero(both)
    trainer = JudgeTrainer(
        [rows.texts[it] for it in places],
        outcomes.weak[at],
        outcomes.strong[at],
        [rows.sessions[it] for it in places],
        encoder=encoder,
        progress=progress.start,
    )
    forecast = Forecast(
        LOCAL_JUDGE,
        max((it.style + 1 for it in outcomes.evidence.classifiers.values()), default=0),
        at,
        trainer.cross_validate().astype(float),
        np.zeros(len(at), dtype=np.int64),
        Design.of(design.weights, trainer.groups + 1),
        trainer.folds,
        0.0,
    )
    model = trainer.train(rows.preparation) if keep else None
    return LocalJudge(forecast, model, [*rows.notes, *trainer.notes])
