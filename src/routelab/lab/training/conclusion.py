"""The answer to "can a local model replace the call?", in words."""

from typing import Any

from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.evaluation.intervals import Finding
from routelab.evaluation.no_worse import NEARLY_ALL
from routelab.lab.evidence.notes import settle_ties_first

_HARDLY_ANY = 0.02
_TOO_WIDE = 0.3
"""An interval wider than this says too little to give up on a model."""
_USUAL_STEP, _LONGEST_STEP = 300, 1_000
"""Labels to suggest before training again, which often passes sooner than today's model would."""


def describe(row: dict[str, Any], tolerance: float) -> str:
    """One axis: the answer, what is promised, how accurate the model is, and the next step."""
    sentences = [_answer(row, tolerance), _promise(row), _accuracy(row)]
    sentences += [_cost_in_accuracy(row), _next_step(row), _still_called(row)]
    return " ".join(filter(None, sentences))


def _answer(row: dict[str, Any], tolerance: float) -> str:
    call = row["call"]
    if call and call["n_chained"] and call["chained_gain_high"] < -tolerance:
        return "No."
    if not row["certified"] or row["coverage"] < _HARDLY_ANY:
        return "Not yet." if _may_improve(row) else "No."
    if row["coverage"] < NEARLY_ALL:
        return "In part."
    # A bound on error or disagreement does not say that the call would have done no better.
    is_safe = row["bound_on"] == "loss" or not call or call["chained_gain_low"] >= -tolerance
    return "Yes." if is_safe else "Perhaps."


def _may_improve(row: dict[str, Any]) -> bool:
    can_label = row["rows_needed_low"] or row["ties"]
    return bool(can_label or row["beats_baseline"] is not False or _is_vague(row))


def _is_vague(row: dict[str, Any]) -> bool:
    figure = "accuracy" if row["n"] else "coverage"
    return bool(row[f"{figure}_high"] - row[f"{figure}_low"] > _TOO_WIDE)


def _promise(row: dict[str, Any]) -> str:
    model, share = f"The local model for {say.name(row['axis'])}", say.percent(row["coverage"])
    call = row["call"] and say.name(row["call"]["classifier"])
    limit = say.percent(row["target"])
    promise = {
        "loss": f"a loss of at most {100 * row['target']:g} point of accuracy",
        "error": f"at most {limit} error",
        "disagreement": f"at most {limit} disagreement with {call}",
    }[row["bound_on"]]
    if row["certified"]:
        place = f" in place of {call}" if call else ""
        return f"{model} is certified to answer {share} of requests{place}, with {promise}."
    now = row["supported_error"]
    looser = f" {option('max_error', now)} would be certified now." if now else ""
    return f"{model} is uncertified: it cannot yet promise {promise}.{looser}"


def _accuracy(row: dict[str, Any]) -> str:
    call = row["call"]
    if not row["n"]:
        if call and call["n_agreement"]:
            return f"It agrees with the call on {say.percent(call['agreement'])}, which is not accuracy."
        return ""
    if call and call["n_chained"] and row["certified"] and call["chained_is"] is Finding.BETTER:
        return (
            f"That is provably more accurate than the call alone: "
            f"{say.percent(call['chained_accuracy'])} against {say.percent(call['accuracy'])}."
        )
    labels = say.count(row["n"], "label")
    right = f"Answering everything, it is right on {say.percent(row['accuracy'])} of {labels}"
    if not (call and call["n"]):
        return f"{right}."
    name, theirs = say.name(call["classifier"]), say.percent(call["accuracy"])
    if call["n"] == row["n"]:
        return f"{right}, against {theirs} for {name}."
    # The requests that the call did not see may be easier, so they must not flatter the model.
    return (
        f"{right}. On the {call['n']:,} that {name} saw, it is right on "
        f"{say.percent(call['model_accuracy'])}, against {theirs} for {name}."
    )


def _cost_in_accuracy(row: dict[str, Any]) -> str:
    """A bound on error or disagreement can hold for a model that does worse than the call."""
    call = row["call"]
    if not (call and row["certified"] and row["bound_on"] != "loss" and call["chained_gain"] < 0):
        return ""
    lost = 100 * -call["chained_gain"]
    return f"In front of the call it loses about {lost:.1f} points of accuracy on the labels."


def _still_called(row: dict[str, Any]) -> str:
    call = row["call"]
    if not (call and call["other_axes"]):
        return ""
    others = ", ".join(map(say.name, call["other_axes"]))
    return (
        f"{say.name(call['classifier'])} also answers {others}, so no call is saved until the "
        f"model learns that too: add it to {option('axis')}."
    )


def _next_step(row: dict[str, Any]) -> str:
    low, high = row["rows_needed_low"], row["rows_needed_high"]
    if row["certified"] and low == 0:
        return "To serve it, add its entry to your config."
    if row["ties"]:
        return settle_ties_first(row["ties"], row["axis"])
    if low is None:
        if _is_vague(row):
            return "To tell more, it needs more requests and labels, from many different sessions."
        if row["beats_baseline"] is False:
            return (
                "It does no better than guessing the commonest label, so more labels will not help."
            )
        return (
            "Only a more accurate model could promise more; more labels may or may not train one."
        )
    # A bound on error takes random labels, of which the queue for training draws few.
    teacher = {"teacher": row["teacher"]} if row["teacher"] and row["bound_on"] == "loss" else {}
    size = min(row["rows_needed"] or low, max(low, _USUAL_STEP), _LONGEST_STEP)
    how = command("label", size, axis=row["axis"], **teacher)
    goal = "To let it answer nearly all" if row["certified"] else "To certify it"
    if row["bound_on"] == "disagreement":
        goal = "To try for a bound on its error instead"
    return f"{goal}, label {say.label_range(low, high)}. Start with {how}, and train again."
