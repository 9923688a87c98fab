"""A correction in a config: what the router does with it, and when it refuses to load."""

import pytest

from routelab.classifiers.stack import ClassifierStack
from routelab.config.corrections import Correction
from routelab.core.errors import ConfigError
from routelab.core.verdict import Outcome, Reason
from tests.classifiers.fakes import config_of, decisions, llm

LN_4 = 1.386294
TOWARD_CHAT = {"bias": {"code": 0, "CHAT": LN_4, "other": 0}}
QUESTIONS = {
    "topic": {"axis": "domain", "labels": ["code", "chat"]},
    "size": {"axis": "size", "type": "score", "levels": ["small", "medium", "large"]},
    "hurry": {"axis": "hurry", "type": "noul", "value": "urgent"},
    "tag": {"axis": "tags", "type": "noul", "value": "legal"},
}


def built(threshold=None, **corrections):
    entry = decisions(questions=QUESTIONS, correction=corrections, threshold=threshold)
    return ClassifierStack.from_config(config_of(entry)).named("decide")


def served(classifier, axis, value, outcome=Outcome.ANSWERED, **fields):
    return classifier.as_served(classifier.verdict(axis, outcome, value=value, **fields))


def test_the_threshold_acts_on_the_corrected_probability_once():
    given = {"probabilities": {"code": 0.6, "chat": 0.4}, "confidence": 0.2}
    classifier = built(0.7, domain=TOWARD_CHAT)
    verdict = served(classifier, "domain", "code", **given)
    assert (verdict.outcome, verdict.value) == (Outcome.ANSWERED, "chat")
    assert verdict.confidence == pytest.approx(1.6 / 2.2, abs=1e-4)
    assert verdict.rationale == 'corrected from "code" at 0.60'
    assert classifier.as_served(verdict) == verdict
    assert served(built(0.75, domain=TOWARD_CHAT), "domain", "code", **given).outcome == "declined"
    assert classifier.version == built().version


def test_an_escape_can_become_an_answer_and_the_reverse():
    given = {"probabilities": {"other": 0.6, "chat": 0.4}}
    verdict = served(built(domain=TOWARD_CHAT), "domain", "other", Outcome.ESCAPED, **given)
    assert (verdict.outcome, verdict.value) == (Outcome.ANSWERED, "chat")
    toward_escape = built(domain={"bias": {"code": 0, "chat": 0, "other": 3}})
    verdict = served(toward_escape, "domain", "code", probabilities={"code": 0.8})
    assert (verdict.outcome, verdict.value) == (Outcome.ESCAPED, "other")


def test_a_score_and_a_yes_or_no_question():
    classifier = built(
        size={"bias": {"large": LN_4, "medium": 0, "small": 0}},
        hurry={"bias": {"urgent": 0, "not urgent": LN_4}},
    )
    levels = {"small": 0.5, "medium": 0.25, "large": 0.25}
    size = served(classifier, "size", "medium", probabilities=levels, score=0.75)
    assert (size.value, size.score) == ("large", pytest.approx(2.25 / 1.75, abs=1e-4))
    hurry = served(classifier, "hurry", "urgent", probabilities={"urgent": 0.7, "not urgent": 0.3})
    assert ("hurry", hurry.value) in classifier.denials


@pytest.mark.parametrize(
    "fields",
    [
        {"confidence": 0.6},
        {"probabilities": {"code": 0.6}, "model_version": "jev-2"},
        {"probabilities": {"code": 0.6}, "reason_code": Reason.MATCH},
        {"probabilities": {"code": 0.6}, "outcome": Outcome.DECLINED},
    ],
)
def test_what_it_was_not_fitted_for_keeps_its_answer(fields):
    classifier = built(domain=TOWARD_CHAT | {"model_version": "jev-1"})
    verdict = served(classifier, "domain", "code", **fields)
    assert (verdict.value, verdict.probabilities) == ("code", fields.get("probabilities"))


def test_a_confidence_alone_can_be_corrected():
    correction = {"reads": "confidence", "temperature": 2, "bias": {"code": 0, "chat": 0}}
    entry = llm(labels=["code", "chat"], correction={"domain": correction})
    classifier = ClassifierStack.from_config(config_of(entry)).named("llm")
    verdict = served(classifier, "domain", "chat", confidence=0.9)
    assert (verdict.value, verdict.confidence) == ("chat", pytest.approx(0.75, abs=1e-4))


def tuned(**ties):
    return {"domain": {"at_least": 0.5, "model_version": "jev-1"} | ties}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"domain": TOWARD_CHAT | {"version": "old"}}, "version old of decide.*tune.calibration"),
        ({"domain": {"bias": {"code": 0, "caht": 1}}}, 'has "caht", which decide cannot answer'),
        ({"domain": TOWARD_CHAT | {"weights": {"code": {"x": 1}}}}, 'a weight for "x"'),
        ({"domain": TOWARD_CHAT | {"temperature": 0}}, "temperature"),
        ({"mood": TOWARD_CHAT}, "is not an axis of decide"),
        ({"tags": TOWARD_CHAT}, "holds a set of labels"),
        ({"domain": TOWARD_CHAT, "threshold": tuned()}, "measured with no correction"),
        ({"domain": TOWARD_CHAT, "threshold": tuned(correction="old")}, "has since changed"),
        ({"threshold": tuned(correction="old")}, "a correction that is gone"),
    ],
)
def test_a_correction_or_a_threshold_that_does_not_fit_is_a_load_error(settings, message):
    with pytest.raises(ConfigError, match=message):
        built(**settings)


def test_a_threshold_loads_with_the_correction_that_it_names():
    threshold = tuned(correction=Correction.model_validate(TOWARD_CHAT).id)
    assert built(threshold, domain=TOWARD_CHAT).thresholds["domain"].at_least == 0.5
