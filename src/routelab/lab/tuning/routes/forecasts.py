"""Requests with a weak and a strong outcome, and the forecasts that judges made for them."""

import re
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.progress import Progress
from routelab.core.verdict import BOUNDARY, STRONG_CORRECT, UNMATCHED, WEAK_CORRECT, Outcome
from routelab.core.wording import listing
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.latest import latest_version
from routelab.lab.evidence.scores import mean_cost
from routelab.lab.training.training_set import TrainingSet
from routelab.lab.tuning.tuned import FEWEST_GROUPS
from routelab.lab.tuning.verdicts import VERDICT_COLUMNS
from routelab.learn.model import LocalModel
from routelab.routing.judges import steps_for
from routelab.store import queries
from routelab.store.queries import Window
from routelab.store.traffic import stored_requests

LOCAL_JUDGE = "local-judge"


def has_outcomes(connection: Connection) -> bool:
    return {WEAK_CORRECT, STRONG_CORRECT} <= {axis.name for axis in queries.list_axes(connection)}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each array has an entry for every request of `evidence`."""

    evidence: Evidence
    known: Flags
    weak: Floats
    strong: Floats
    """Each model's grade, from 0 for a failure to 1 for a solved task."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """One judge's forecasts for the requests that have both outcomes and that it was not trained on."""

    name: str
    style: int
    at: Ints
    p_solve: Floats
    """NaN where it gave none."""
    steps: Ints
    design: Design
    folds: Ints
    cost: float
    """The mean cost of a verdict, or NaN."""
    version: str | None = None
    is_new: bool = False
    """Whether the judge was trained just now, and so has no stored verdicts."""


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
        raise TooLittleDataError(
            f"No request has labels on both {WEAK_CORRECT} and {STRONG_CORRECT}."
        )
    return Outcomes(weak, known, _grades(weak), _grades(strong))


def _grades(evidence: Evidence) -> Floats:
    vocabulary = evidence.vocabulary
    known = {vocabulary.find("no"): 0.0, vocabulary.find("yes"): 1.0, 0: 0.0}
    codes, positions = np.unique(evidence.label, return_inverse=True)
    others = {code: vocabulary.name(code) for code in codes.tolist() if code not in known}
    if wrong := [name for name in others.values() if not re.fullmatch(r"0\.\d+", name)]:
        raise DataError(
            f"The labels on {evidence.axis.name} must be yes or no, or a grade such as 0.75, and "
            f"some are {listing(sorted(wrong))}."
        )
    known |= {code: float(name) for code, name in others.items()}
    return np.array([known[code] for code in codes.tolist()])[positions]


def _labelled(outcomes: Outcomes, at: Ints, weight: Floats) -> tuple[Flags, Design]:
    has_label, design = outcomes.evidence.labelled(at, weight)
    both = outcomes.known[at]
    return both, design if both[has_label].all() else design.take(both[has_label])


def stored_forecast(
    connection: Connection, outcomes: Outcomes, judged: ClassifierVerdicts, unmatched_steps: int
) -> Forecast | None:
    """Read a judge's latest verdicts as a capability router would. Returns None if too few."""
    evidence = outcomes.evidence
    current, version, _ = latest_version(connection, judged)
    both, design = _labelled(outcomes, judged.at[current], judged.weight[current])
    at = judged.at[current][both]
    find = evidence.vocabulary.find
    wanted = {int(judged.column("classifier_id")[current][0]): judged.name}
    p_solve, steps = np.full(len(at), np.nan), np.zeros(len(at), dtype=np.int64)
    ids = evidence.item_ids[at].tolist()
    for row, stored_request in enumerate(stored_requests(connection, ids, wanted, latest=True)):
        verdicts = stored_request.verdicts[judged.name]
        options = verdicts[WEAK_CORRECT].probabilities or [verdicts[WEAK_CORRECT].value or ""]
        yes = next((name for name in options if find(name) == find("yes")), "yes")
        p_solve[row] = verdicts[WEAK_CORRECT].score_for(yes)
        if boundary := verdicts.get(BOUNDARY):
            escaped = boundary.outcome is Outcome.ESCAPED
            steps[row] = steps_for(UNMATCHED if escaped else boundary.value, unmatched_steps)
    if len(np.unique(design.groups[~np.isnan(p_solve)])) < FEWEST_GROUPS:
        return None
    folds, cost = folds_of(design.groups), mean_cost(judged)
    return Forecast(judged.name, judged.style, at, p_solve, steps, design, folds, cost, version)


def local_judge(
    outcomes: Outcomes, rows: TrainingSet, encoder: str | None, keep: bool, progress: Progress
) -> tuple[Forecast, LocalModel | None, list[str]]:
    """Return out-of-fold forecasts, the judge fitted on every outcome if `keep` is set, and notes."""
    from routelab.learn.judge import JudgeTrainer

    both, design = _labelled(outcomes, rows.at, np.ones(len(rows.at)))
    at, places = rows.at[both], np.flatnonzero(both)
    trainer = JudgeTrainer(
        [rows.texts[place] for place in places],
        outcomes.weak[at],
        outcomes.strong[at],
        [rows.sessions[place] for place in places],
        encoder=encoder,
        progress=progress.start,
    )
    style = max((judged.style + 1 for judged in outcomes.evidence.classifiers.values()), default=0)
    p_solve, steps = trainer.cross_validate().astype(float), np.zeros(len(at), dtype=np.int64)
    design = Design.of(design.weights, trainer.groups + 1)
    forecast = Forecast(
        LOCAL_JUDGE, style, at, p_solve, steps, design, trainer.folds, 0.0, is_new=True
    )
    model = trainer.train(rows.preparation, p_solve) if keep else None
    return forecast, model, [*rows.notes, *trainer.notes]
