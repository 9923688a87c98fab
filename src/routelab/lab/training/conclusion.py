"""The answer to "can a local model replace the call?", in words."""

from typing import Any

from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.evaluation.intervals import Finding
from routelab.evaluation.no_worse import NEARLY_ALL

_HARDLY_ANY = 0.02


def describe(row: dict[str, Any], tolerance: float) -> str:
    """One axis: the answer, what is promised, how accurate the model is, and the next step."""
    sentences = [_answer(row, tolerance), _promise(row), _accuracy(row), _next_step(row)]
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
    return bool(row["rows_needed_low"] or row["beats_baseline"] is not False)


def _promise(row: dict[str, Any]) -> str:
    model, share = f"The local model for {say.name(row['axis'])}", say.percent(row["coverage"])
    call = row["call"] and say.name(row["call"]["classifier"])
    promise = {
        "loss": f"losing at most {100 * row['target']:g} point of accuracy",
        "error": f"with at most {say.percent(row['target'])} error",
        "disagreement": f"disagreeing with {call} on at most {say.percent(row['target'])} of them",
    }[row["bound_on"]]
    if row["certified"]:
        place = f" in place of {call}" if call else ""
        return f"{model} is certified to answer {share} of requests{place}, {promise}."
    now = row["supported_error"]
    looser = f" {option('max_error', now)} would be certified now." if now else ""
    return f"{model} is uncertified: it cannot yet promise to answer {promise}.{looser}"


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
    right = f"Answering everything, it is right on {say.percent(row['accuracy'])}"
    if not (call and call["n"]):
        return f"{right} of {say.count(row['n'], 'label')}."
    return f"{right}, against {say.percent(call['accuracy'])} for {say.name(call['classifier'])}."


def _next_step(row: dict[str, Any]) -> str:
    low, high = row["rows_needed_low"], row["rows_needed_high"]
    if row["certified"] and low == 0:
        return "To serve it, add its entry to your config."
    if low is None:
        if row["beats_baseline"] is False:
            return (
                "It does no better than guessing the commonest label, so more labels will not help."
            )
        return (
            "Only a more accurate model could promise more; more labels may or may not train one."
        )
    teacher = {"teacher": row["teacher"]} if row["teacher"] else {}
    how = command("label", row["rows_needed"] or low, **teacher)
    goal = "To let it answer nearly all" if row["certified"] else "To certify it"
    return f"{goal}, label {say.label_range(low, high)}: {how}."
