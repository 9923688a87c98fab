"""Compares a retrained model with the one that is serving, and promotes it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from routelab.core import wording as say
from routelab.core.errors import ModelError
from routelab.core.preparation import Preparation
from routelab.evaluation.intervals import finding, paired, proportion
from routelab.lab.results.result import interval_of, with_interval
from routelab.learn.folder import check_destination
from routelab.learn.model import LocalModel, fingerprints
from routelab.store.database import Store
from routelab.store.runs import load_items

if TYPE_CHECKING:
    from routelab.lab.training.trained import Trained

_MAX_LABELS = 10_000


def beside_serving(store: Store, trained: "Trained", serving: LocalModel) -> list[dict[str, Any]]:
    """Compare the two models on each axis, on labels that neither was fitted on."""
    prepare, rows = Preparation.from_json(serving.preparation), []
    for axis, predicted in trained.predictions.items():
        evidence = trained.evidence[axis]
        labelled = np.flatnonzero(evidence.label[predicted.at] != 0)[-_MAX_LABELS:]
        with store.read() as connection:
            texts = [
                prepare.read(item.request)
                for item in load_items(
                    connection, evidence.item_ids[predicted.at[labelled]].tolist()
                )
            ]
        seen = set(serving.seen[axis].tolist())
        fresh = np.array([int(fingerprints([text])[0]) not in seen for text in texts], dtype=bool)
        answers = serving.classify_batch(
            [text for text, new in zip(texts, fresh, strict=True) if new], [axis]
        )[axis]
        at = predicted.at[labelled[fresh]]
        truth, vocabulary = evidence.label[at], evidence.vocabulary
        design = evidence.design_of_labels(at)
        codes = np.array(
            [vocabulary.find(str(answer.value)) or 0 for answer in answers], dtype=np.int64
        )
        old = vocabulary.is_right(codes, truth)
        new = vocabulary.is_right(predicted.guess[labelled[fresh]], truth)
        test = paired(new, old, design)
        rows.append(
            {"axis": axis, "n": len(at), "p_value": test.p_value}
            | with_interval("candidate", proportion(new, design))
            | with_interval("serving", proportion(old, design))
            | with_interval("difference", test.difference)
        )
    return rows


def describe(row: dict[str, Any]) -> str:
    axis = say.name(row["axis"])
    if not row["n"]:
        return (
            f"On {axis} the two cannot be compared: the serving model was trained on every label."
        )
    gap = say.points_range(interval_of(row, "difference"))
    verdict = finding(interval_of(row, "difference"), row["p_value"])
    return (
        f"On {axis} the candidate is {verdict}: {say.percent(row['candidate'])} against "
        f"{say.percent(row['serving'])}, a difference of {gap} points, "
        f"on {say.count(row['n'], 'label')} that neither was fitted on."
    )


def promote(candidate: Path, serving: Path) -> Path | None:
    """Replace the serving model in one step, and return where the old one was kept."""
    model = LocalModel.load(candidate)
    check_destination(serving)
    if serving.is_dir() and any(serving.iterdir()):
        before = LocalModel.load(serving)
        if lost := sorted(before.axes.keys() - model.axes.keys()):
            raise ModelError(
                f"{serving} answers on {say.listing(lost)} and {candidate} does not, "
                "so it was left in place."
            )
    return model.save(serving).previous
