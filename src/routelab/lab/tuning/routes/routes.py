"""Which of a classifier's errors change a route, and what do they cost?"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.config.editing import set_value
from routelab.config.loader import Config
from routelab.config.routers import JudgeOptions
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError, TooLittleDataError
from routelab.core.progress import Progress
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats
from routelab.evaluation.gaps import roundest_between
from routelab.evaluation.intervals import Finding, finding, mean, mean_loss, proportion
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.replayer import ASSUMED_OUTPUT_TOKENS
from routelab.lab.results.result import MOST_LINES, Result, interval_of, with_interval
from routelab.lab.tuning.patches import patch
from routelab.lab.tuning.routes.priced_routes import (
    SAME,
    UNDER,
    Contender,
    Errors,
    RoutePricer,
    Sweep,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 20_000
_FEWEST_GROUPS = 10
_MOST_BOUNDS = 40
_LEAST_COVERAGE = 0.8
"""A classifier that saw less of the traffic than this, beside the one that saw most, is no rival."""
_REQUESTS_PER_MISS, _UNPRICED_MISS = 10, 0.01


class _Option(NamedTuple):
    contender: Contender
    sweep: Sweep | None = None
    value: float = math.nan

    @property
    def errors(self) -> Errors:
        return self.sweep.at(self.value) if self.sweep else self.contender.errors


class Routes(Result):
    """`frame` has a row for each classifier, and `confusions` one for each error that moves a route."""

    def __init__(
        self,
        connection: Connection,
        evidence: Evidence,
        config: Config,
        miss_cost: float | None,
        progress: Progress,
    ) -> None:
        if miss_cost is not None and not 0 <= miss_cost < math.inf:
            raise DataError(f"--miss-cost is {miss_cost:g}. Give 0 or more, in USD.")
        self._evidence, self._config, self._axis = evidence, config, evidence.axis.name
        self.title = f"Errors on {self._axis}, weighed by their routes"
        labelled = np.flatnonzero(evidence.label)
        if not len(labelled):
            raise TooLittleDataError(f"No item has a label on {self._axis}. Import or make some.")
        at = np.sort(np.random.default_rng(0).permutation(labelled)[:_MOST_ROWS])
        progress.start("Routing labelled items", len(evidence.classifiers) + 1)
        trips = self._trips = RoutePricer(connection, evidence, config, at)
        contenders = [trips.as_configured()]
        for judged in evidence.classifiers.values():
            progress.advance()
            contenders.append(trips.alone(judged))
        self._contenders = [it for it in contenders if it.seen.any()]
        self._configured = contenders[0]
        if not self._contenders:
            raise TooLittleDataError(
                f"No labelled item has a verdict on {self._axis}. `routelab run` gets some."
            )
        due = pd.DataFrame(trips.due).astype({"cost": float})
        self._dearest = float(due.groupby("route")["cost"].mean().fillna(0).max())
        usual = float(f"{_REQUESTS_PER_MISS * self._dearest:.2g}") or _UNPRICED_MISS
        self.miss_cost = usual if miss_cost is None else miss_cost
        self._remarks = [*evidence.notes, *self._caveats(miss_cost is None, len(labelled))]
        self.notes = self._remarks
        self._rows = [self._measure(it) for it in self._contenders]
        self._choose()
        try:
            self._snippet = self._change()
        except ConfigError as error:
            self._remarks.append(f"The change cannot be given as a diff. {error}")
            self._snippet = self._to_do_by_hand()

    def _caveats(self, by_default: bool, labelled: int) -> list[str]:
        trips = self._trips
        said = {
            f"An under-routed request counts as {say.dollars(self.miss_cost)}. Set your own with "
            "--miss-cost.": by_default,
            f"A random {_MOST_ROWS:,} of {labelled:,} labels are used.": labelled > _MOST_ROWS,
            f"The catalog has no price for {say.listing(sorted(trips.unpriced))}. A change to or "
            "from there counts as under-routed, unless the tier rises.": trips.unpriced,
            f"For {trips.guessed:,} requests with no recorded usage, {ASSUMED_OUTPUT_TOKENS} output "
            "tokens are assumed.": trips.guessed,
            f"{trips.incomplete:,} items have neither a label nor a stored verdict on another axis, "
            "which is left unset.": trips.incomplete,
            f"{trips.named_model:,} requests name their model, so no verdict moves them.": (
                trips.named_model
            ),
            "The config as it stands is not measured, since its classifiers have no verdicts on "
            "labelled items that are new to them.": not self._configured.seen.any(),
        }
        unknown = [it.name for it in self._contenders if np.isnan(it.cost[it.seen]).any()]
        said[f"Verdicts of unknown cost count as free: {say.listing(unknown)}."] = unknown
        return [note for note, applies in said.items() if applies]

    def _design(self, seen: Flags, contenders: list[Contender]) -> Design:
        """Of the routed items in `seen`, weighted to speak for all that these classifiers saw."""
        evidence, at = self._evidence, self._trips.at
        weight = np.ones(len(evidence.label))
        for judged in filter(None, (it.judged for it in contenders)):
            own = np.zeros(len(weight))
            own[judged.at] = judged.weight
            weight = np.maximum(weight, own) * (weight > 0) * (own > 0)
        reach = np.flatnonzero(weight)
        has_label, design = evidence.labelled(reach, weight[reach])
        kept = np.isin(reach[has_label], at[seen])
        return design if kept.all() else design.take(kept)

    def _loss(self, option: _Option) -> Floats:
        """For each item, per 1,000 like it."""
        errors, asking = option.errors, np.nan_to_num(option.contender.cost)
        loss: Floats = 1000 * (errors.overspend + self.miss_cost * (errors.kind == UNDER) + asking)
        return loss

    def _figures(self, errors: Errors, loss: Floats, rows: Flags, design: Design) -> dict[str, Any]:
        kind, overspend = errors.kind[rows], 1000 * errors.overspend[rows]
        waste = max(float(overspend.max()), 1000 * self._dearest)
        surprise = max(waste, 1000 * self.miss_cost)
        return {
            "n": len(design),
            **with_interval("route_accuracy", proportion(kind == SAME, design)),
            **with_interval("under_routed", proportion(kind == UNDER, design)),
            **with_interval("overspend_per_1000", mean_loss(overspend, design, waste)),
            **with_interval("loss_per_1000", mean_loss(loss[rows], design, surprise)),
        }

    def _right(self, it: Contender) -> Flags:
        return self._evidence.vocabulary.is_right(it.answer, self._evidence.label[self._trips.at])

    def _measure(self, it: Contender) -> dict[str, Any]:
        design = self._design(it.seen, [it])
        if it.judged:
            accuracy = scores.accuracy(self._evidence, it.judged)[0]
        else:
            accuracy = proportion(self._right(it)[it.seen], design)
        return {
            "classifier": it.name,
            **with_interval("accuracy", accuracy),
            **self._figures(it.errors, self._loss(_Option(it)), it.seen, design),
            "asking_per_1000": 1000 * design.mean(it.cost[it.seen]),
        }

    def _choose(self) -> None:
        """The classifier and bound of least loss, and how that way of choosing does on new rows."""
        cover = [self._design(it.seen, [it]).total for it in self._contenders]
        rivals = [
            it
            for it, total in zip(self._contenders, cover, strict=True)
            if total >= _LEAST_COVERAGE * max(cover)
        ]
        if left_out := [it.name for it in self._contenders if it not in rivals]:
            self._remarks.append(f"Seen on too few items to be chosen: {say.listing(left_out)}.")
        rows = np.all([it.seen for it in rivals], axis=0)
        design = self._design(rows, rivals)
        if len(np.unique(design.groups)) < _FEWEST_GROUPS:
            raise TooLittleDataError(
                f"Only {say.count(len(design), 'labelled item was', 'labelled items were')} judged by "
                f"{say.listing(it.name for it in rivals)}, and {_FEWEST_GROUPS} unrelated ones are "
                "the fewest to choose by. Label more, or fill the gaps with `routelab run`."
            )
        # Of equals the first wins, so the order is from the smallest change to the largest.
        options = [_Option(it) for it in rivals]
        options += [
            _Option(it, sweep, value)
            for it in rivals
            for sweep in it.sweeps
            for value in _values(sweep, rows)
        ]
        folds = np.full(len(rows), -1)
        folds[rows] = folds_of(design.groups)
        totals = np.array(
            [np.bincount(folds[rows], design.weights * self._loss(it)[rows]) for it in options]
        )
        self._chosen = options[totals.sum(axis=1).round(6).argmin()]
        errors, loss = self._chosen.errors, self._loss(self._chosen)
        for fold in range(totals.shape[1]):
            other = options[np.delete(totals, fold, axis=1).sum(axis=1).round(6).argmin()]
            errors = other.errors.where(folds == fold, errors)
            loss = np.where(folds == fold, self._loss(other), loss)
        self._held_out = self._figures(errors, loss, rows, design)
        saving = (math.nan,) * 3
        if self._configured in rivals:
            saving = mean((self._loss(_Option(self._configured)) - loss)[rows], design)
        self._held_out |= with_interval("saving_per_1000", saving)
        self.classifier = self._chosen.contender.name
        self.bound = self._chosen.value if self._chosen.sweep else None

    def _change(self) -> str:
        (contender, sweep, value), config, stack = self._chosen, self._config, self._trips.stack
        text, name = config.text, contender.name.partition("@")[0]
        if contender.judged is not None:
            if name not in stack.classifiers or self._axis not in stack.named(name).axes:
                return self._to_do_by_hand()
            if stack.named(name).version not in (contender.judged.versions or [None])[-1:]:
                self._remarks.append(
                    f"The verdicts of {name} are not known to come from its version in the config."
                )
            text = self._put_in_charge(name)
        if sweep is not None:
            text = sweep.bound.written(text, value)
        return patch(config, text) if text != config.text else ""

    def _to_do_by_hand(self) -> str:
        lines = []
        if self._chosen.contender.judged:
            name = say.shorten(self.classifier, 80)
            lines.append(f"Make {name} the only classifier on {self._axis}.")
        if sweep := self._chosen.sweep:
            lines.append(f"In rule {sweep.bound.name}, set {sweep.bound.sign}: {self.bound:g}.")
        return "".join(f"# {say.shorten(it, 200)}\n" for it in lines)

    def _put_in_charge(self, name: str) -> str:
        """The config's text with this classifier as the only one that is heard on the axis."""
        config, stack, text = self._config, self._trips.stack, self._config.text
        rivals = [it for it in stack.merged if self._axis in it.axes and it.name != name]
        place = config.place_of(name)
        for key in ("shadow", "on_demand", "only_in_ai_mode") if rivals else ():
            if getattr(config.settings.classifiers[int(place[1])], key):
                text = set_value(text, (*place, key), None if key == "shadow" else False)
        for it in rivals:
            if it.all_axes == (self._axis,):
                text = set_value(text, (*config.place_of(it.name), "on_demand"), True)
            else:
                self._remarks.append(
                    f"{it.name} has other axes too, so it stays. Take {self._axis} out of it, or "
                    "the figures will not hold."
                )
        named = [
            ((*it.bound.leaf.place, "classifier"), it.bound.leaf.classifier, it.bound.leaf.axis)
            for it in self._configured.sweeps
        ]
        named += [
            (("routers", index, "config", "judge"), it.config.judge, it.config.axis)
            for index, it in enumerate(config.settings.routers)
            if isinstance(it.config, JudgeOptions)
        ]
        for where, held, axis in named:
            if held not in (None, name) and (axis or stack.named(held or "").axes[0]) == self._axis:
                text = set_value(text, where, name)
                if axis is None and len(stack.named(name).axes) > 1:
                    text = set_value(text, (*where[:-1], "axis"), self._axis)
        return text

    @property
    def snippet(self) -> str:
        return self._snippet

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @property
    def confusions(self) -> pd.DataFrame:
        """Under today's bounds, the costliest first."""
        words, tables = self._evidence.vocabulary, []
        label = self._evidence.label[self._trips.at]
        for it in self._contenders:
            design, errors = self._design(it.seen, [it]), it.errors
            loss = 1000 * (errors.overspend + self.miss_cost * (errors.kind == UNDER))
            table = pd.DataFrame(
                {
                    "classifier": it.name,
                    "label": map(words.name, label.tolist()),
                    "verdict": map(words.name, it.answer.tolist()),
                    "due": [due.route for due in self._trips.due],
                    "given": errors.route,
                    "kind": errors.kind,
                }
            )[it.seen].assign(items=1, loss_per_1000=loss[it.seen] * design.weights / design.total)
            moved = table[table["kind"] != SAME]
            tables.append(moved.groupby(list(table.columns[:-2]), as_index=False).sum())
        return pd.concat(tables).sort_values(
            ["loss_per_1000", "items"], ascending=False, ignore_index=True
        )

    def _conclude(self) -> str:
        (contender, sweep, value), held = self._chosen, self._held_out
        own = self._rows[self._contenders.index(contender)]
        advice = f"Use {contender.name}" if contender.judged else "Keep the config's classifiers"
        if sweep is not None:
            bound = sweep.bound
            advice += f", and move the bound of rule {bound.name} from {bound.value:g} to {value:g}"
        sentences = [
            f"{advice}. Under today's rules, {say.percent_range(interval_of(own, 'accuracy'))} of "
            f"its labels and {say.percent_range(interval_of(own, 'route_accuracy'))} of its routes "
            f"are right. Cross-validated on {held['n']:,} items, the choice under-routes "
            f"{say.percent_range(interval_of(held, 'under_routed'))} and loses "
            f"{_dollars(held, 'loss_per_1000')} per 1,000 requests."
        ]
        if (contender.judged or sweep) and not math.isnan(held["saving_per_1000"]):
            is_better = finding(interval_of(held, "saving_per_1000")) is Finding.BETTER
            doubt = "" if is_better else ", so it is not shown to be better"
            sentences.append(
                f"Against the config as it stands it saves {_dollars(held, 'saving_per_1000')}{doubt}."
            )
        if contender.judged and math.isnan(own["asking_per_1000"]):
            sentences.append("That leaves out the price of its verdicts, which is not known.")
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        sweep = self._chosen.sweep
        return {
            "mode": "labels",
            "axis": self._axis,
            "miss_cost": self.miss_cost,
            "classifiers": [it for it in self._rows if it["classifier"] != self._configured.name],
            "as_configured": self._rows[0] if self._configured.seen.any() else None,
            "recommended": self._chosen.contender.judged and self.classifier,
            "bound": sweep
            and {"rule": sweep.bound.name, "from": sweep.bound.value, "to": self.bound},
            "held_out": self._held_out,
            "confusions": self.confusions,
            "change": self._snippet or None,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        shares = {"labels right": "accuracy", "routes right": "route_accuracy"}
        shares["under-routed"] = "under_routed"
        rates = [
            {"classifier": it["classifier"], "n": it["n"]}
            | {title: say.percent_range(interval_of(it, key)) for title, key in shares.items()}
            for it in self._rows
        ]
        costs = [
            {
                "classifier": it["classifier"],
                "overspend": _dollars(it, "overspend_per_1000"),
                "asking": say.dollars(it["asking_per_1000"]),
                "loss, with misses": _dollars(it, "loss_per_1000"),
            }
            for it in self._rows
        ]
        confusions = self.confusions
        confusions = confusions[confusions["classifier"] == self.classifier].head(10)
        return {
            "Labels and routes": pd.DataFrame(rates),
            "Per 1,000 requests": pd.DataFrame(costs),
            f"The costliest confusions of {self.classifier}": confusions.drop(
                columns=["classifier", "loss_per_1000"]
            ).assign(**{"per 1,000": confusions["loss_per_1000"].map(say.dollars)}),
        }

    @property
    def _figure_rows(self) -> int:
        return min(len(self._rows), MOST_LINES)

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        styles = [it.judged.style if it.judged else draw.REFERENCE for it in self._contenders]
        shown = sorted(zip(self._rows, styles, strict=True), key=lambda it: it[0]["loss_per_1000"])
        rows, styles = [it[0] for it in shown[:MOST_LINES]], [it[1] for it in shown[:MOST_LINES]]
        names = [draw.counted(it["classifier"], it["n"]) for it in rows]
        draw.whiskers(ax, names, [interval_of(it, "loss_per_1000") for it in rows], styles)
        ax.set_xlim(left=0)
        draw.label(ax, self.title, "Overspend, misses and verdicts per 1,000 requests, USD")


def _values(sweep: Sweep, rows: Flags) -> list[float]:
    """Cuts between its own scores, nearest to today's first. No label has a say in them."""
    given = sweep.score[rows & ~np.isnan(sweep.score)]
    if not len(given):
        return []
    levels = np.unique(np.concatenate([[0.0, 1.0], given]))
    marks = np.quantile(given, np.linspace(0, 1, _MOST_BOUNDS), method="lower")
    places = np.searchsorted(levels, [*marks, *np.linspace(0, 1, _MOST_BOUNDS // 2)])
    cuts = np.unique(np.clip([*places, *(places + 1)], 1, len(levels) - 1))
    values = [roundest_between(levels[it - 1], levels[it]) for it in cuts]
    return sorted(values, key=lambda it: abs(it - sweep.bound.value))


def _dollars(row: dict[str, Any], name: str) -> str:
    value, low, high = map(say.dollars, interval_of(row, name))
    return f"{value} ({low} to {high})"
