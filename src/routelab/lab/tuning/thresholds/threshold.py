"""How much traffic can a classifier answer at a stated error?"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import Verbatim, to_yaml
from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.verdict import UNFAMILIAR
from routelab.evaluation.calibration import risk_coverage
from routelab.evaluation.certify import certify_threshold, point_threshold
from routelab.evaluation.design import Flags
from routelab.evaluation.intervals import proportion
from routelab.lab.calibration.calibration import scored_rows
from routelab.lab.evidence.confidence import Confidences, load_confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.results.result import Result, interval_of, with_interval
from routelab.lab.tuning.patches import patch, threshold_entry, with_threshold
from routelab.store import queries
from routelab.store.bulk import fetch_among
from routelab.store.schema import verdicts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

VERDICT_COLUMNS = ("confidence", "model_version_id", "latency_ms", "cost_usd")


def usable_confidences(
    connection: Connection, evidence: Evidence, judged: ClassifierVerdicts
) -> Confidences:
    """As calibration sees it, less the verdicts that would not stand at any threshold."""
    sure = load_confidences(connection, evidence, judged)
    declined = (judged.answer == 0) & (judged.guess != 0)
    if judged.type == "local":  # A threshold in the config takes the place of the model's own.
        ids = judged.column("id")
        query = select(verdicts.c.id).where(verdicts.c.rationale == UNFAMILIAR)
        declined = np.isin(ids, fetch_among(connection, query, verdicts.c.id, ids[declined])["id"])
    sure.score[declined] = np.nan
    sure.score[judged.column("confidence") <= 0] = np.nan  # The merge takes no such answer.
    return sure


def changed_since(stack: ClassifierStack, name: str, version: str | None) -> str | None:
    """Why verdicts of this version say nothing about the config's classifier, if they do not."""
    if version in (None, stack.named(name).version):
        return None
    return f"{name} has changed in the config since these verdicts. `routelab run` gets new ones."


def latest_version(
    connection: Connection, judged: ClassifierVerdicts
) -> tuple[Flags, str | None, str | None]:
    """Which verdicts come from the latest classifier and model version, and what those are."""
    classifier, model, ids = (
        judged.column(it) for it in ("classifier_id", "model_version_id", "id")
    )
    same = classifier == classifier[ids.argmax()]
    newest = (
        int(model[np.where(same & (model != 0), ids, -1).argmax()])
        if (model[same] != 0).any()
        else 0
    )
    version = queries.classifiers(connection)["version"][classifier[ids.argmax()]]
    # A failed call or a `match` names no model, and belongs to whichever was current.
    return (
        same & np.isin(model, (newest, 0)),
        version or None,
        queries.model_versions(connection).get(newest),
    )


def most_graded(evidence: Evidence, stack: ClassifierStack | None) -> str:
    """No label has a say in this choice, or the guarantee would not hold."""

    def promise(judged: ClassifierVerdicts) -> tuple[bool, int]:
        configured = stack is None or judged.name in stack.classifiers
        return configured, judged.rows["confidence"].nunique()

    return max(evidence.classifiers.values(), key=promise).name


class Threshold(Result):
    """`frame` is the measured error and coverage at every threshold; only one is certified."""

    def __init__(
        self,
        connection: Connection,
        evidence: Evidence,
        name: str | None,
        max_error: float,
        stack: ClassifierStack | None,
    ) -> None:
        if not 0 < max_error < 1:
            raise DataError(
                f"--max-error is {max_error:g}. Give a share between 0 and 1, such as 0.05."
            )
        if not evidence.classifiers:
            raise TooLittleDataError(
                f"There are no verdicts on {evidence.axis.name} to set a threshold from."
            )
        judged = evidence.only(name)
        self._name, self._axis, self._stack = (
            judged.name.partition("@")[0],
            evidence.axis.name,
            stack,
        )
        self.title, self.max_error = f"Threshold for {judged.name} on {self._axis}", max_error
        current, self._version, self._model_version = latest_version(connection, judged)
        sure = usable_confidences(connection, evidence, judged)
        sure = replace(sure, score=np.where(current, sure.score, np.nan))
        scored = self._scored = scored_rows(evidence, judged, sure)
        self._has_confidence = not np.isnan(sure.score).all()
        self.notes = list(evidence.notes)
        if not current.all():
            self.notes.append(
                f"{int((~current).sum()):,} verdicts of earlier classifier or model versions are left out."
            )

        weights, wrong = scored.design.weights, ~scored.right
        labelled = judged.at[~np.isnan(sure.score) & (evidence.label[judged.at] != 0)]
        certificate = certify_threshold(
            scored.score, wrong, max_error, weights=weights, groups=evidence.groups(labelled)
        )
        self.threshold = certificate.threshold
        traffic = evidence.design(judged.at[current], judged.weight[current])
        answered = sure.score[current] >= (np.inf if self.threshold is None else self.threshold)
        usual = (
            point_threshold(scored.score, wrong, max_error, weights=weights) if len(wrong) else None
        )
        self._facts: dict[str, Any] = {
            "classifier": judged.name,
            "axis": self._axis,
            "max_error": max_error,
            "threshold": self.threshold,
            **with_interval("coverage", proportion(answered, traffic)),
            "error_bound": certificate.error_bound,
            "n": len(wrong),
            "n_coverage": len(answered),
            "labels_needed": certificate.rows_needed if self._has_confidence else None,
            "source": scored.source,
            "version": self._version,
            "model_version": self._model_version,
            "uncertified_threshold": usual,
            "uncertified_coverage": None
            if usual is None
            else traffic.mean(sure.score[current] >= usual),
        }
        self.coverage, self.error_bound = self._facts["coverage"], certificate.error_bound
        self._snippet = self._change()

    @property
    def frame(self) -> pd.DataFrame:
        scored = self._scored
        if not len(scored.score):
            return pd.DataFrame(columns=["threshold", "coverage", "risk"])
        return pd.DataFrame(vars(risk_coverage(scored.score, scored.right, scored.design.weights)))

    @property
    def snippet(self) -> str:
        return self._snippet

    def _change(self) -> str:
        if self.threshold is None:
            return ""
        entry, stack = (
            threshold_entry(self.threshold, self._version, self._model_version),
            self._stack,
        )
        if stack is None:
            return f"# In the `config:` of {say.shorten(self._name, 80)}.\n" + to_yaml(
                {"threshold": {Verbatim(self._axis): entry}}
            )
        if stale := changed_since(stack, self._name, self._version):
            self.notes = [*self.notes, stale]
            return ""
        entry = threshold_entry(
            self.threshold, stack.named(self._name).version, self._model_version
        )
        return patch(
            stack.config, with_threshold(stack.config.text, stack, self._name, self._axis, entry)
        )

    def _conclude(self) -> str:
        facts, target = self._facts, say.percent(self.max_error)
        if self.threshold is not None:
            return (
                f"At a {facts['source']} of {self.threshold:.4g} or more, {facts['classifier']} answers "
                f"{say.percent_range(interval_of(facts, 'coverage'))} of its traffic with at most "
                f"{say.percent(self.error_bound)} error. That holds with 95% confidence, from {facts['n']:,} labels."
            )
        if not self._has_confidence:
            return f"Nothing can be certified for {facts['classifier']}: its verdicts carry no confidence."
        opening = (
            f"Nothing can be certified for {facts['classifier']} at {target} error from "
            f"{say.count(facts['n'], 'labelled verdict')}"
        )
        if self._scored.is_constant:
            opening += ", and its confidence never varies"
        if facts["labels_needed"]:
            return f"{opening}; about {facts['labels_needed']:,} more labels."
        return f"{opening}. Even its surest answers are wrong too often, so more labels would not help."

    def _data(self) -> dict[str, Any]:
        return self._facts | {"change": self._snippet or None}

    def tables(self) -> dict[str, pd.DataFrame]:
        facts = self._facts
        rows = [
            (
                "certified",
                self.threshold,
                facts["coverage"],
                "misses its target at most 1 time in 20",
            ),
            (
                "read off the curve",
                facts["uncertified_threshold"],
                facts["uncertified_coverage"],
                "none; it often misses",
            ),
        ]
        shown = [
            (way, f"{at:.4g}", say.percent(share), promise)
            for way, at, share, promise in rows
            if at is not None
        ]
        return {
            f"Thresholds for {say.percent(self.max_error)} error": pd.DataFrame(
                shown, columns=["chosen by", "threshold", "answers", "guarantee"]
            )
        }

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        if (curve := self.frame).empty:
            draw.nothing(ax, "This figure needs labelled verdicts that have a confidence.")
            return
        style = self._scored.judged.style
        ax.plot(
            curve["coverage"],
            curve["risk"],
            color=draw.colour(style),
            marker=".",
            markevery=max(len(curve) // 60, 1),
            label=f"measured (n = {self._facts['n']:,})",
        )
        ax.axhline(self.max_error, color=draw.GREY, linestyle="--", label="most error allowed")
        if self.threshold is not None:
            point = curve[curve["threshold"] >= self.threshold].iloc[-1]
            ax.plot(
                point["coverage"],
                point["risk"],
                "*",
                color="black",
                markersize=14,
                label=f"certified: {self.threshold:.3g}",
            )
        ax.set(xlim=(0, 1.01), ylim=(0, None))
        draw.label(
            ax, self.title, "Share of its answers kept", "Wrong among those kept", percent="xy"
        )
        draw.legend(ax)
