"""How much traffic can a classifier answer at a stated error?"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.editing import Verbatim, as_options
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.evaluation.advice import NO_HELP
from routelab.evaluation.calibration import risk_coverage
from routelab.evaluation.certify import certify_threshold, point_threshold
from routelab.evaluation.intervals import proportion
from routelab.lab.calibration.calibration import scored_rows
from routelab.lab.evidence.corrected import with_corrections
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.evidence.latest import Latest, latest_version
from routelab.lab.evidence.notes import settle_ties_first
from routelab.lab.replay.change import Baseline
from routelab.lab.results.result import interval_of, with_interval
from routelab.lab.tuning.patches import patch, threshold_entry, with_threshold
from routelab.lab.tuning.tuned import Tuned
from routelab.lab.tuning.verdicts import (
    VERDICT_COLUMNS,
    idle_notes,
    stale_notes,
    usable_confidences,
)
from routelab.store.database import Store
from routelab.store.queries import Window


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Threshold(Tuned):
    """The lowest confidence threshold that is certified to keep the error within `max_error`.

    Attributes
    ----------
    threshold, error_bound : float or None
        The threshold and the 95% upper bound on its error. None if none is certified.
    coverage : float
        The share of requests that the classifier answers at that threshold.
    frame : DataFrame
        The measured coverage and error (`risk`) at every threshold.

    Examples
    --------
    >>> lab.tune_threshold("decisions", 0.3, axis="domain").frame.head(3)
    """

    frame: pd.DataFrame
    has_confidence: bool
    is_constant: bool
    style: int

    def _conclude(self) -> str:
        facts, name = self.facts, say.name(self.facts["classifier"])
        if self.threshold is not None:
            return (
                f"{name} can answer {say.percent(self.coverage)} of requests with at most "
                f"{say.percent(self.error_bound)} error, if it declines when its {facts['source']} "
                f"is below {self.threshold:.4g}.{self._next_step}"
            )
        if not self.has_confidence:
            return f"{name} cannot have a threshold: its verdicts carry no confidence. Try another classifier."
        opening = f"No threshold can promise {say.percent(self.max_error)} error for {name}"
        if supported := facts["supported_error"]:
            now = f"One can promise {say.percent(supported)} error: use {option('max_error', supported)}."
        else:
            now = "Nor can one promise any other useful limit."
        constant = " Its confidence never varies." if self.is_constant else ""
        opening += f" from {say.count(facts['n'], 'label')}.{constant} {now}"
        if facts["ties"]:
            return f"{opening} {settle_ties_first(facts['ties'], facts['axis'])}"
        if low := facts["labels_needed_low"]:
            more = say.label_range(low, facts["labels_needed_high"])
            how = command("label", facts["labels_needed"] or low, axis=facts["axis"])
            return f"{opening} To try for {say.percent(self.max_error)}, label {more}: {how}."
        return (
            f"{opening} Even its most confident answers are wrong too often, so more labels would "
            "not help."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        facts, rows = self.facts, []
        if self.threshold is not None:
            share = say.percent_range(interval_of(facts, "coverage"))
            rows.append((f"{self.threshold:.4g}", share, "yes, with 95% confidence"))
        if (uncertified := facts["uncertified_threshold"]) is not None:
            share = say.percent(facts["uncertified_coverage"])
            rows.append((f"{uncertified:.4g}", share, "no, it only fits these labels"))
        caption = f"Thresholds for {say.percent(self.max_error)} error, from {say.count(facts['n'], 'label')}"
        return {
            caption: pd.DataFrame(rows, columns=["threshold", "requests answered", "guaranteed"])
        }

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        if (curve := self.frame).empty:
            draw.nothing(ax, "This figure needs labelled verdicts that have a confidence.")
            return
        legend, colour = draw.counted("measured", self.n), draw.colour(self.style)
        every = max(len(curve) // 60, 1)
        ax.plot(curve["coverage"], curve["risk"], ".-", color=colour, markevery=every, label=legend)
        ax.axhline(self.max_error, color=draw.GREY, linestyle="--", label="most error allowed")
        if self.threshold is not None:
            point = curve[curve["threshold"] >= self.threshold].iloc[-1]
            legend = f"certified threshold: {self.threshold:.3g}"
            ax.plot(point["coverage"], point["risk"], "*k", markersize=14, label=legend)
        ax.set(xlim=(0, 1.01), ylim=(0, None))
        draw.label(ax, self.title, "Share of its answers kept", "Error among those kept", "xy")
        draw.legend(ax)


def tune_threshold(
    store: Store,
    name: str | None,
    max_error: float,
    config: ConfigSource | None,
    axis: str | None,
    window: Window,
) -> Threshold:
    if not 0 < max_error < 1:
        raise DataError(
            f"{option('max_error')} is {max_error:g}. Give a share between 0 and 1, such as 0.05."
        )
    stack = None if config is None else ClassifierStack.from_config(config)
    with store.read() as connection:
        evidence = load_evidence(connection, axis, window, [name] if name else [], VERDICT_COLUMNS)
        if name and not evidence.classifiers:
            raise TooLittleDataError(
                f"{say.name(name)} was trained on every request that it has judged, so those cannot "
                "test a threshold. Label newer requests, or get a model with a certified threshold "
                f"from {command('train')}."
            )
        if not evidence.classifiers:
            raise TooLittleDataError(
                f"There are no verdicts on {say.name(evidence.axis.name)} to set a threshold from. "
                f"Get some with {command('run')}."
            )
        if name is None and len(evidence.classifiers) > 1:
            name = _finest_confidence(evidence, stack)
            evidence = load_evidence(connection, axis, window, [name], VERDICT_COLUMNS)
        evidence = with_corrections(connection, evidence, stack)
        result = _certify(connection, evidence, name, max_error, stack)
        return (
            result.billed(Baseline(connection, stack.config, evidence, window)) if stack else result
        )


def _finest_confidence(evidence: Evidence, stack: ClassifierStack | None) -> str:
    """Pick a classifier without looking at any label, or the guarantee would not hold."""
    # A threshold on a shadow would change no route.
    serving = [classifier.name for classifier in stack.merged] if stack else []
    ranks = {
        judged.name: (
            stack is None or judged.name in stack.classifiers,
            judged.name in serving and not traits_of(judged.type).uses_keywords,
            judged.rows["confidence"].nunique(),
        )
        for judged in evidence.classifiers.values()
    }
    return max(ranks, key=ranks.__getitem__)


def _certify(
    connection: Connection,
    evidence: Evidence,
    name: str | None,
    max_error: float,
    stack: ClassifierStack | None,
) -> Threshold:
    judged, axis = evidence.only(name), evidence.axis.name
    latest = latest_version(connection, judged)
    confidences = usable_confidences(connection, evidence, judged)
    score = np.where(latest.current, confidences.score, np.nan)
    confidences = replace(confidences, score=score)
    scored = scored_rows(evidence, judged, confidences)
    weights, wrong = scored.design.weights, ~scored.right
    # No answer is right on a tie, so each is a mistake to the certificate.
    tested = scored_rows(evidence.with_ties, judged, confidences)
    certificate = certify_threshold(
        tested.score,
        ~tested.right,
        max_error,
        weights=tested.design.weights,
        groups=evidence.with_ties.groups(judged.at[tested.rows]),
    )
    threshold, has_confidence = certificate.threshold, not np.isnan(score).all()
    needed = certificate.labels_needed if has_confidence else NO_HELP

    uncertified, curve = None, pd.DataFrame(columns=["threshold", "coverage", "risk"])
    if len(wrong):
        uncertified = point_threshold(scored.score, wrong, max_error, weights=weights)
        curve = pd.DataFrame(vars(risk_coverage(scored.score, scored.right, weights)))
    score = score[latest.current]
    traffic = evidence.design(judged.at[latest.current], judged.weight[latest.current])
    coverage = proportion(score >= (np.inf if threshold is None else threshold), traffic)

    notes, snippet, bare_name = list(evidence.notes), "", judged.name.partition("@")[0]
    if earlier := int((~latest.current).sum()):
        notes.append(f"{earlier:,} verdicts of earlier classifier or model versions are left out.")
    if threshold is not None:
        notes += (stale := stale_notes(connection, stack, bare_name, latest.version))
        snippet = "" if stale else _change(stack, bare_name, axis, threshold, latest)
        if stack and snippet:
            notes += idle_notes(stack, bare_name) or _unanswered_notes(stack, bare_name, axis)
    return Threshold(
        title=f"Threshold for {judged.name} on {axis}",
        facts={
            "classifier": judged.name,
            "axis": axis,
            "max_error": max_error,
            "threshold": threshold,
            **with_interval("coverage", coverage),
            "error_bound": certificate.error_bound,
            "n": len(wrong),
            "ties": int(np.isin(judged.at[tested.rows], evidence.open_ties).sum()),
            "n_coverage": len(score),
            "labels_needed": needed.likely,
            "labels_needed_low": needed.low,
            "labels_needed_high": needed.high,
            "supported_error": certificate.supported_error,
            "source": scored.source,
            "version": latest.version,
            "model_version": latest.model_version,
            "uncertified_threshold": uncertified,
            "uncertified_coverage": None
            if uncertified is None
            else traffic.mean(score >= uncertified),
        },
        frame=curve,
        has_confidence=has_confidence,
        is_constant=scored.is_constant,
        style=judged.style,
        notes=notes,
        snippet=snippet,
    )


def _unanswered_notes(stack: ClassifierStack, name: str, axis: str) -> list[str]:
    asked = [classifier.name for classifier in stack.merged if axis in classifier.axes]
    if asked[-1:] != [name]:
        return []
    return [
        f"No classifier follows {say.name(name)}, so what it declines may get no answer on "
        f"{say.name(axis)}, and then matches no rule on that axis. {command('tune cascade')} finds a "
        "classifier to put behind it."
    ]


def _change(
    stack: ClassifierStack | None, name: str, axis: str, at_least: float, latest: Latest
) -> str:
    version = stack.named(name).version if stack else latest.version
    entry = threshold_entry(at_least, version, latest.model_version)
    if stack is None:
        advice = f"# Add this to the `config:` of {say.shorten(name, 80)}.\n"
        return advice + as_options({"threshold": {Verbatim(axis): entry}})
    return patch(stack.config, with_threshold(stack.config.text, stack, name, axis, entry))
