"""Send stored traffic through a new config, and compare its routes with the old ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from routelab.config.loader import load_config
from routelab.core import wording as say
from routelab.core.errors import TooLittleDataError
from routelab.core.garbage import fewer_collections
from routelab.core.interface import option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.evaluation.design import Flags
from routelab.evaluation.intervals import finding, paired, proportion
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.replay.billing import Sides, draw_up, usage_note
from routelab.lab.replay.change import estimate_notes, fitted_notes, other_evidence
from routelab.lab.replay.passes import Passes, send_traffic
from routelab.lab.replay.paying import with_paid_calls
from routelab.lab.replay.prices import SAME
from routelab.lab.replay.replayer import Replayer
from routelab.lab.replay.result import Replay
from routelab.lab.replay.reuse import main_axis, unnamed_import_notes
from routelab.lab.results.bill import Bill
from routelab.lab.results.result import with_interval
from routelab.lab.running.trial import Allowance
from routelab.store.queries import Window
from routelab.store.traffic import items_in_time_order


def replay(
    texts: Texts,
    config: ConfigSource,
    against: ConfigSource | None,
    axis: str | None,
    window: Window,
    trust_names: bool,
    allowance: Allowance | None,
    progress: Progress,
) -> Replay:
    """Replay the traffic in `window`. With an `allowance`, pay for the verdicts that are missing."""
    configs = [load_config(path) for path in (config, against) if path is not None]

    @fewer_collections()
    def once() -> tuple[list[Replayer], Replay]:
        with texts.store.read() as connection:
            if not (ids := items_in_time_order(connection, window)):
                where = " in that window" if window else ""
                raise TooLittleDataError(f"There is no traffic to replay{where}.")
            evidence = load_evidence(connection, axis or main_axis(connection, configs[0]), window)
            others = other_evidence(connection, configs[0], evidence, window)
            send = partial(
                send_traffic,
                connection,
                configs,
                ids,
                progress,
                window=window,
                trust_names=trust_names,
                with_record=against is None,
            )
            # The bill foretells new traffic, and the routes are those that these very requests get.
            billed = send()
            passes = send(as_trained=True) if billed.has_unseen_answers else billed
            result = _result(passes, billed, evidence, others, texts)
            if result.undecided:
                result = replace(result, notes=(*unnamed_import_notes(connection), *result.notes))
            replayers = (each.replayer for each in (*passes.each, *billed.each))
            return list(dict.fromkeys(replayers)), result

    if allowance is None:
        return once()[1]
    result, note = with_paid_calls(texts.store, allowance, progress, once)
    return replace(result, notes=(*result.notes, note))


def _compared(passes: Passes) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the requests that the new config routes, then both sides of those with an old route."""
    new, has_old = passes.each[0], len(passes.each) > 1
    old_rows = passes.each[1].rows if has_old else passes.recorded
    routed = new.rows[new.rows.index.isin(old_rows.index)] if has_old else new.rows
    after = routed[routed.index.isin(old_rows.index)]
    return routed, old_rows.loc[after.index], after


def _bill(
    passes: Passes, evidence: Evidence, others: list[Evidence]
) -> tuple[Bill, dict[str, float | None]]:
    """Return the table, and the total cost of the requests that have a price on both sides."""
    routed, before, after = _compared(passes)
    # With nothing to compare, the table still shows what the new config does.
    sides = Sides(before if len(before) else routed, routed, pd.Series(1.0, passes.requests.index))
    if len(passes.each) == 1 and len(before):  # A request with no route on record lacks no verdict.
        sides = replace(sides, weights=sides.weights.drop(routed.index.difference(after.index)))
    bill = draw_up(evidence, sides, others)
    costs = [side["model_cost"] + side["classifier_cost"].fillna(0) for side in (before, after)]
    priced = costs[0].notna() & costs[1].notna()
    totals = {
        key: cost[priced].sum() if priced.any() else None
        for key, cost in zip(("cost_before_usd", "cost_after_usd"), costs, strict=True)
    }
    return bill if len(before) else bill.without_before(), totals


def _result(
    passes: Passes, billed: Passes, evidence: Evidence, others: list[Evidence], texts: Texts
) -> Replay:
    new, requests, has_old = passes.each[0], passes.requests, len(passes.each) > 1
    routed, before, after = _compared(passes)
    at = evidence.items.index.get_indexer(after.index)
    related = evidence.find_related(at)

    flipped = (before["route"] != after["route"]).to_numpy()
    weights = requests["label_weight"][after.index].to_numpy()
    trained_on = (before["trained_on"] | after["trained_on"]).to_numpy()
    # A model's answer on a near-duplicate of a training label, or later in that session, proves as little.
    training_labels = (
        trained_on
        & (after["mistake"].notna() | requests["has_chosen_label"][after.index]).to_numpy()
    )
    suspects, leaked = flipped | training_labels, trained_on.copy()
    leaked[suspects] |= related.spread(at[suspects], training_labels[suspects])
    gradable = flipped & ~leaked & after["mistake"].notna().to_numpy()
    graded = gradable & before["mistake"].notna().to_numpy()
    was_right, is_right = (side["mistake"].eq(SAME).to_numpy() for side in (before, after))
    test = paired(is_right[graded], was_right[graded], related.design(at[graded], weights[graded]))

    bill, totals = _bill(billed, evidence, others)
    fired = {
        rule: new.replayer.fired[rule]
        for policy in new.replayer.router.policies
        for rule in policy.rules
    }
    facts: dict[str, Any] = {
        "compared": len(after),
        "flipped": int(flipped.sum()),
        **with_interval("flip_rate", proportion(flipped, related.design(at, np.ones(len(at))))),
        "labelled_flips": int(graded.sum()),
        "fixed": test.only_first,
        "broken": test.only_second,
        "p_value": test.p_value,
        "finding": finding(test.difference, test.p_value),
        "trained_on": int(trained_on.sum() if len(after) else routed["trained_on"].sum()),
        **totals,
        "routes": routed["route"].value_counts().to_dict(),
        "decided_by": routed["stage"].value_counts().to_dict(),
        "rules": [rule.to_dict() | {"fired": times} for rule, times in fired.items()],
        "never_fired": [f"{rule.router}/{rule.name}" for rule, times in fired.items() if not times],
    }
    changes = pd.DataFrame(
        {
            "item": after.index,
            "from": before["route"],
            "to": after["route"],
            "decided_by": after["stage"],
            "fixed": graded & is_right & ~was_right,
            "broken": graded & was_right & ~is_right,
        }
    )[flipped]
    undecided = requests.drop(routed.index)
    counts = {
        "without_text": ~undecided["has_text"].to_numpy(),
        "trained_on": np.ones(facts["trained_on"], dtype=bool),
        "chosen": flipped & requests["has_chosen_label"][after.index].to_numpy(),
        "ungraded": gradable & ~graded,
    }
    notes = [*(list(_gap_notes(passes)) or _gap_notes(billed)), *_count_notes(counts), *bill.notes]
    notes += [*usage_note(requests["has_usage"], bill), *estimate_notes(*passes.each)]
    notes += fitted_notes(new.replayer.config, bill)
    if billed.has_unseen_answers:
        notes.append(
            "In the before-and-after table, a local model answers its training texts as it did in "
            "cross-validation, since that is how it will answer new ones."
        )
    if graded.any():
        whose = "its config's rules" if has_old else "the new rules"
        notes.append(f"A route counts as right if {whose} would give it for the request's labels.")
    baseline = "the old config" if has_old else "what was recorded"
    shown = tuple(dict.fromkeys(notes))
    return Replay(len(requests), len(undecided), bill, baseline, facts, changes, texts, shown)


def _gap_notes(passes: Passes) -> Iterator[str]:
    for classifier, items in (gap for each in passes.each for gap in each.replayer.gaps()):
        calls = say.calls_and_price(classifier.estimate_costs(item.request for item in items))
        yield (
            f"This version of {say.name(classifier.name)} has not judged {say.count(len(items), 'request')}. "
            f"{option('call', True)} would make {calls}. "
            f"{option('trust_names', True)} reuses any verdict of that name."
        )


def _count_notes(counts: dict[str, Flags]) -> Iterator[str]:
    notes = {
        "without_text": "No call can decide {} whose whole text was not kept. "
        f"{option('trust_names', True)} reuses the verdicts of other versions.",
        "trained_on": "A local model was trained on {} here. They count as neither fixed nor broken.",
        "chosen": "Labels that were chosen for training are no fair sample. They are left out on "
        "{} whose route changed.",
        "ungraded": "The rules may have changed, so the labels of {} cannot tell which route is "
        f"right. {option('against', 'OLD.yaml')} settles that.",
    }
    for key, note in notes.items():
        if counts[key].any():
            yield note.format(say.count(int(counts[key].sum()), "request"))
