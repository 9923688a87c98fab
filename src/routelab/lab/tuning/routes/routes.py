"""Which of a classifier's errors change a route, and what do they cost?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import set_value, unset
from routelab.config.loader import Config
from routelab.config.routers import JudgeOptions
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import ConfigError, TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.progress import Progress
from routelab.evaluation.intervals import Finding, finding
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.prices import ASSUMED_USAGE, SAME, UNDER
from routelab.lab.results.result import MOST_LINES, interval_of
from routelab.lab.results.tables import Column, display_table
from routelab.lab.tuning.patches import entry_of, patch
from routelab.lab.tuning.routes.losses import Choice, Losses
from routelab.lab.tuning.routes.priced_routes import (
    AS_CONFIGURED,
    Contender,
    RoutePricer,
    route_labels,
)
from routelab.lab.tuning.tuned import MOST_LABELS, Tuned
from routelab.lab.tuning.verdicts import unknown_version_note

_LEAST_COVERAGE = 0.8
"""To be chosen, a classifier must have seen this share of what the busiest one saw."""
_REQUESTS_PER_MISS, _UNPRICED_MISS = 10, 0.01
_RATE_COLUMNS: dict[str, Column] = {
    "classifier": "classifier",
    "labels": "n",
    "verdicts right": ("accuracy", say.percent_range),
    "routes right": ("route_accuracy", say.percent_range),
}
_ERROR_COLUMNS: dict[str, Column] = {
    "label": "label",
    "verdict": "verdict",
    "right route": "due",
    "route taken": "given",
    "effect": "kind",
    "requests": "items",
    "loss": ("loss_per_1000", say.decimal),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Routes(Tuned):
    """The classifier and rule bound whose routing errors cost least.

    Attributes
    ----------
    classifier, bound : str, float or None
        The recommendation, and the new value of a rule's bound if one should move.
    frame, confusions : DataFrame
        Each classifier's figures, and the errors that change a route, costliest first.

    Examples
    --------
    >>> config = routelab.shipped("data/examples") / "starter.yaml"
    >>> lab.tune_routes(config, "decisions", axis="domain").confusions.head(3)
    """

    frame: pd.DataFrame
    classifier: str
    bound: float | None
    styles: list[int | None]
    _unpriced: frozenset[str]

    def _conclude(self) -> str:
        held_out, bound, next_step = self.held_out, self.facts["bound"], self._next_step
        text = "Keep the config's classifiers"
        if self.recommended:
            text = f"Use {say.name(self.recommended)}"
        if bound:
            text += f", and move the bound of rule {say.name(bound['rule'])} from {bound['from']:g} to {bound['to']:g}"
        is_kept = not (self.recommended or bound)
        # The held-out figure is of the way of choosing, which in some folds makes a change.
        right = ((is_kept and self.as_configured) or held_out)["route_accuracy"]
        pinned = self.bill.after["route_accuracy"] if self.bill and self.bill.has_pins else math.nan
        if say.percent(pinned) == say.percent(right):
            pinned = math.nan
        requests = "requests" if math.isnan(pinned) else "classified requests"
        text += f". That sends {say.percent(right)} of {requests} to the right model"
        gain = interval_of(held_out, "saving_per_1000")
        if not is_kept and not math.isnan(gain[0]):
            text += f", and {say.percent(held_out['under_routed'])} to too weak a one"
            if finding(gain) is not Finding.BETTER:
                text = f"Keep your config for now. The best choice on these labels is to {text[0].lower()}{text[1:]}"
                text += ", but is not shown to beat your config"
                money = f" {self.bill.money()}".rstrip() if self.bill else ""
                next_step = f"{money} Label more before you apply the change below."
        calls = self.frame.set_index("classifier")["asking_per_1000"]
        if self.recommended and math.isnan(calls[self.classifier]):
            text += ". This leaves out the price of its verdicts, which is unknown"
        if not math.isnan(pinned):
            text += (
                f". With the turns that follow a pin, {say.percent(pinned)} reach the right model"
            )
        return f"{text}.{next_step}"

    def tables(self) -> dict[str, pd.DataFrame]:
        rows: list[Any] = self.frame.to_dict("records")
        rows.append(self.held_out | {"classifier": "(recommended, held out)"})
        costs = pd.DataFrame(
            {
                "classifier": row["classifier"],
                "overspent on models": _dollars(row, "overspend_per_1000"),
                "classifier calls": say.dollars(row.get("asking_per_1000")),
                "loss (these, plus penalties)": _loss(row, "loss_per_1000"),
                "loss avoided": _loss(row, "saving_per_1000"),
            }
            for row in rows
        )
        worst = self.confusions[self.confusions["classifier"] == self.classifier][:10].to_dict(
            "records"
        )
        for error in worst:
            if error["kind"] == UNDER and self._unpriced & {error["due"], error["given"]}:
                error["kind"] = "a miss (no price)"
        weaker = "a weaker or unpriced model" if self._unpriced else "too weak a model"
        rates = _RATE_COLUMNS | {f"misses: sent to {weaker}": ("under_routed", say.percent_range)}
        return {
            "Verdicts and routes": display_table(rows, rates),
            "Per 1,000 requests. The loss ranks the choices, and is not money": costs,
            f"The costliest errors of {self.classifier}": display_table(worst, _ERROR_COLUMNS),
        }

    @property
    def _figure_rows(self) -> int:
        return min(len(self.frame), MOST_LINES)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        shown = self.frame.sort_values("loss_per_1000", kind="stable").head(MOST_LINES)
        rows, styles = shown.to_dict("records"), [self.styles[index] for index in shown.index]
        names = [draw.counted(row["classifier"], row["n"]) for row in rows]
        losses = [interval_of(row, "loss_per_1000") for row in rows]
        draw.whiskers(
            ax, names, losses, [draw.REFERENCE if style is None else style for style in styles]
        )
        ax.set_xlim(left=0)
        draw.label(ax, self.title, "Loss per 1,000 requests: overspend, calls and penalties")


def _dollars(row: dict[str, Any], key: str) -> str:
    if math.isnan(row.get(key, math.nan)):
        return say.UNKNOWN
    return "{} ({} to {})".format(*map(say.dollars, interval_of(row, key)))


def _loss(row: dict[str, Any], key: str) -> str:
    return say.decimal_range(interval_of(row, key)) if key in row else say.UNKNOWN


def weigh_errors(
    connection: Connection,
    evidence: Evidence,
    config: Config,
    miss_cost: float | None,
    progress: Progress,
) -> Routes:
    axis, labelled, notes = evidence.axis.name, np.flatnonzero(evidence.label), list(evidence.notes)
    if not len(labelled):
        raise TooLittleDataError(
            f"No request has a label on {say.name(axis)}. Add some with {command('label')}."
        )
    at = np.sort(np.random.default_rng(0).permutation(labelled)[:MOST_LABELS])
    progress.start("Routing labelled requests", len(evidence.classifiers) + 1)
    pricer = route_labels(connection, evidence, config, at)
    contenders = [pricer.as_configured()]
    for judged in evidence.classifiers.values():
        progress.advance()
        contenders.append(pricer.alone(judged))
    if not (contenders := [contender for contender in contenders if contender.seen.any()]):
        raise TooLittleDataError(
            f"No labelled request has a verdict on {say.name(axis)}. Get some with {command('run')}."
        )
    if (
        all((each.errors.kind == SAME).all() for each in contenders)
        and not pricer.depends_on_axis()
    ):
        raise ConfigError(
            f"{config.path} routes these requests the same way whatever their label on {say.name(axis)}, "
            "so there are no routing errors to weigh. Under `routers`, add a rule that tells the labels "
            f"apart. For accuracy alone, use {command('compare', axis=axis)}."
        )
    expected = pd.DataFrame(pricer.expected).astype({"cost": float})
    dearest = float(expected.groupby("route")["cost"].mean().fillna(0).max())
    if miss_cost is None:
        miss_cost = float(f"{_REQUESTS_PER_MISS * dearest:.2g}") or _UNPRICED_MISS
        notes.append(
            f"A miss, which is a request sent to too weak a model, carries a penalty of {miss_cost:g}, weighed "
            "against dollars. "
            f"Set your own with {option('miss_cost')}."
        )
    notes += _caveats(pricer, contenders, len(labelled))
    losses = Losses(evidence, at, pricer.expected, miss_cost, dearest)
    traffic = {each: losses.design(each.seen, each).total for each in contenders}
    rivals = [
        each for each in contenders if traffic[each] >= _LEAST_COVERAGE * max(traffic.values())
    ]
    if left_out := [say.name(each.name) for each in contenders if each not in rivals]:
        notes.append(f"Seen on too few requests to be chosen: {say.listing(left_out)}.")
    choice, held_out = losses.choose(rivals)
    (chosen, sweep, value), rows = choice, list(map(losses.measure, contenders))
    confusions = pd.concat(map(losses.confusions, contenders))
    snippet = _change(choice, config, pricer.stack, axis, notes)
    return Routes(
        title=f"Routing errors on {axis}",
        facts={
            "mode": "labels",
            "axis": axis,
            "miss_cost": miss_cost,
            "classifiers": [row for row in rows if row["classifier"] != AS_CONFIGURED],
            "as_configured": None if contenders[0].judged else rows[0],
            "recommended": chosen.name if chosen.judged else None,
            "bound": sweep and {"rule": sweep.bound.name, "from": sweep.bound.value, "to": value},
            "held_out": held_out,
            "confusions": confusions.sort_values(
                ["loss_per_1000", "items"], ascending=False, ignore_index=True
            ),
        },
        frame=pd.DataFrame(rows),
        classifier=chosen.name,
        bound=value if sweep else None,
        styles=[each.judged.style if each.judged else None for each in contenders],
        _unpriced=frozenset(pricer.unpriced),
        notes=notes,
        snippet=snippet,
    )


def _caveats(pricer: RoutePricer, contenders: list[Contender], labels: int) -> Iterator[str]:
    if labels > MOST_LABELS:
        yield f"A random {MOST_LABELS:,} of {labels:,} labels are used."
    if unpriced := say.listing(map(say.name, sorted(pricer.unpriced))):
        yield (
            f"No price is known for {unpriced}, so a wrong route to or from such a model counts as a "
            "miss, even if the model taken is the stronger. Give prices or a `tier` in `model_catalog`."
        )
    if any(request.recorded.input_tokens is None for request in pricer.requests):
        yield ASSUMED_USAGE
    if pricer.incomplete:
        yield f"{pricer.incomplete:,} requests have no label or verdict on another axis, which is left unset."
    if pricer.named_model:
        yield f"{pricer.named_model:,} requests name their model, so no verdict moves them."
    if contenders[0].judged:
        yield "Your config is not measured: its classifiers have no verdicts on labels that are new to them."
    unknown = [say.name(each.name) for each in contenders if np.isnan(each.cost[each.seen]).any()]
    if unknown:
        yield f"Verdicts of unknown cost count as free: {say.listing(unknown)}."


def _change(
    choice: Choice, config: Config, stack: ClassifierStack, axis: str, notes: list[str]
) -> str:
    """Return a diff, or else the steps to take by hand. Adds to `notes`."""
    (contender, sweep, value), name = choice, choice.contender.name.partition("@")[0]
    if contender.judged is None or (name in stack.classifiers and axis in stack.named(name).axes):
        try:
            text = _put_in_charge(contender, config, stack, axis, notes)
            return patch(config, sweep.bound.written(text, value) if sweep else text)
        except ConfigError as error:
            notes.append(f"The change cannot be given as a diff. {error}")
    alone = f"Make {say.shorten(contender.name, 80)} the only classifier on {axis}."
    steps = [alone] if contender.judged else []
    if sweep:
        steps.append(f"In rule {sweep.bound.name}, set {sweep.bound.sign}: {value:g}.")
    return "".join(f"# {say.shorten(step, 200)}\n" for step in steps)


def _put_in_charge(
    contender: Contender, config: Config, stack: ClassifierStack, axis: str, notes: list[str]
) -> str:
    """Return the config's text with this classifier as the only one that answers on the axis."""
    text, name = config.text, contender.name.partition("@")[0]
    if contender.judged is None:
        return text
    if stack.named(name).version not in contender.judged.versions[-1:]:
        notes.append(unknown_version_note(name))
    rivals = [other for other in stack.merged if axis in other.axes and other.name != name]
    if rivals and entry_of(config, name).shadow:
        text = unset(text, (*config.place_of(name), "shadow"))
    for key in ("on_demand", "only_in_ai_mode"):
        if rivals and getattr(entry_of(config, name), key):
            text = set_value(text, (*config.place_of(name), key), False)
    for rival in rivals:
        if rival.all_axes == (axis,):
            text = set_value(text, (*config.place_of(rival.name), "on_demand"), True)
        else:
            notes.append(
                f"{say.name(rival.name)} has other axes too, so it stays. Take {say.name(axis)} out of "
                "it, or the figures will not hold."
            )
    leaves = [sweep.bound.leaf for sweep in contender.sweeps]
    references = [((*leaf.place, "classifier"), leaf.classifier, leaf.axis) for leaf in leaves]
    references += [
        (("routers", index, "config", "judge"), router.config.judge, router.config.axis)
        for index, router in enumerate(config.settings.routers)
        if isinstance(router.config, JudgeOptions)
    ]
    for place, named, named_axis in references:
        if named and named != name and (named_axis or stack.named(named).axes[0]) == axis:
            text = set_value(text, place, name)
            if named_axis is None and len(stack.named(name).axes) > 1:
                text = set_value(text, (*place[:-1], "axis"), axis)
    return text
