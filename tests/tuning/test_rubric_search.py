"""The search for a rubric, against a model that knows only what its rubric says."""

import json
import random
import re

import pytest
import yaml

from routelab import Workbench
from routelab.classifiers.stack import ClassifierStack
from routelab.core import wording as say
from routelab.lab.tuning.rubrics.scoring import calls_in, successive_halving
from tests.classifiers.fakes import (
    Provider,
    answers,
    choice,
    completion,
    config_of,
    keywords,
    text_of,
)
from tests.support import cli, write_config, write_rows
from tests.tuning.patching import apply
from tests.tuning.test_rubric import parts_of

WORDS = {
    "billing": ["invoice", "refund", "charge"],
    "code": ["compile", "function", "debug"],
    "travel": ["flight", "hotel", "luggage"],
}
LLM = {"name": "it", "type": "llm", "config": {"model": "m", "labels": list(WORDS)}}
QUESTIONS = {"topic": {"axis": "domain", "labels": list(WORDS)}}
DECISIONS = {"name": "it", "type": "decisions", "config": {"model": "jev", "questions": QUESTIONS}}


def labelled(count=150):
    """Each text has a word of its label, and two that no other text has."""
    rng = random.Random(0)

    def rare():
        return "zq" + "".join(rng.choices("bcdfgk", k=8))

    return [
        {"text": f"{rng.choice(WORDS[label])} of {rare()} or {rare()}", "label": label}
        for label in rng.choices(list(WORDS), k=count)
    ]


def options_of(body):
    if "questions" in body:
        return body["questions"]["topic"]["criteria"]
    return dict(re.findall(r"^- (\w+):? ?(.*)$", body["messages"][0]["content"], re.MULTILINE))


def by_typical_words(options, word):
    fits = (label for label, text in options.items() if word in text.partition("Not ")[0])
    return next(fits, "billing")


def model(decide=by_typical_words):
    """`decide` takes the options with their descriptions, and the text's first word."""

    def reply(body):
        label = decide(options_of(body), text_of(body).split()[0])
        return answers(topic=choice(label)) if "questions" in body else label

    return Provider(reply)


def true_label(word):
    return next(label for label, words in WORDS.items() if word in words)


@pytest.fixture
def config(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "labels.jsonl", labelled()))
    return write_config(tmp_path, config_of(LLM, prices=(1, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("classifier", [LLM, DECISIONS], ids=["llm", "decisions"])
def test_bare_names_gain_words_and_the_test_is_seen_once_at_the_end(
    lab, config, tmp_path, classifier
):
    config, provider = write_config(tmp_path, config_of(classifier)), model()
    locked = parts_of(lab)["test"]

    result = lab.tune_rubric(config, "it", max_rows=30, test_rows=99, transport=provider)

    not_billing = sum(true_label(text.split()[0]) != "billing" for text in locked)
    assert (result.test["fixed"], result.test["broken"]) == (not_billing, 0)
    assert result.test["difference"] == pytest.approx(not_billing / len(locked))
    assert result.changed == ["adds 6 typical words to 2 labels"]
    assert re.search(r"is better: 100.0% right .* \(95% interval .* It adds 6", result.conclusion())
    is_locked = [text in locked for text in provider.texts]
    assert is_locked == sorted(is_locked) and sum(is_locked) == 2 * len(locked)
    assert len(provider.bodies) == result.calls <= result.estimate["calls"]
    assert "zq" not in json.dumps([options_of(body) for body in provider.bodies])
    apply(result.snippet, config)
    assert ClassifierStack.from_config(config).named("it").version == result.best.classifier.version


@pytest.mark.slow
def test_words_come_from_the_train_split_alone(lab, config, tmp_path):
    with Workbench(tmp_path / "other.db", progress=False) as other:
        rows = [row | {"id": str(n), "session": f"s{n}"} for n, row in enumerate(labelled())]
        other.import_(write_rows(tmp_path / "first.jsonl", rows))
        train = parts_of(other)["train"]
    for row in rows:
        if row["label"] == "code":
            row["text"] += " syntax" if row["text"] in train else " terminal"
    with Workbench(tmp_path / "marked.db", progress=False) as marked:
        marked.import_(write_rows(tmp_path / "second.jsonl", rows))
        provider = model()
        marked.tune_rubric(config, "it", examples=True, rounds=1, max_rows=20, transport=provider)

    rubrics = json.dumps([options_of(body) for body in provider.bodies])
    assert "syntax" in rubrics and "terminal" not in rubrics


def test_a_model_that_overuses_a_label_is_told_what_it_is_not(lab, config):
    def decide(options, word):
        return true_label(word) if word in options["billing"].partition("Not ")[2] else "billing"

    result = lab.tune_rubric(config, "it", max_rows=20, transport=model(decide))

    assert result.test["accuracy"] == 1
    assert result.changed == ["says what 1 label is not"]
    assert re.search(r"Not travel \((flight|hotel|luggage)", result.labels["billing"])


@pytest.mark.slow
def test_a_new_order_keeps_comments_and_variables(lab, config, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    labels = "\n      billing: Money.  # Most.\n      code: ${SECRET}\n      travel:\n"
    written = yaml.safe_dump(config_of(LLM | {"config": {"model": "m", "labels": "HERE"}}))
    config = write_config(tmp_path, written.replace(" HERE\n", labels))
    provider = model(
        lambda options, word: true_label(word) if [*options][-1] == "billing" else "billing"
    )

    result = lab.tune_rubric(config, "it", max_rows=20, transport=provider)

    assert result.changed == ["lists the options in another order"]
    assert {options_of(body)["code"] for body in provider.bodies} == {"hunter2"}
    patched = apply(result.snippet, config)
    assert "hunter2" not in patched and "billing: Money.  # Most." in patched
    assert (
        list(ClassifierStack.from_config(config).named("it").rubrics["domain"]["labels"])[-1]
        == "billing"
    )


@pytest.mark.slow
def test_examples_are_tried_only_when_asked_for_and_come_with_a_warning(lab, config):
    def decide(options, word):
        return true_label(word) if "Examples" in options["code"] else "billing"

    assert lab.tune_rubric(config, "it", max_rows=20, transport=model(decide)).test is None
    result = lab.tune_rubric(config, "it", examples=True, max_rows=20, transport=model(decide))

    quoted = re.findall(r'"(.*?)"', " ".join(result.labels.values()))
    assert len(quoted) == 9 and set(quoted) <= set(parts_of(lab)["train"])
    assert any("your users' own text" in note for note in result.notes)
    with Workbench(lab.store.location, include_text=False, progress=False) as discreet:
        hidden = discreet.tune_rubric(config, "it", examples=True, max_rows=20, transport=model())
    assert hidden.test == result.test
    assert "zq" not in f"{hidden!r}{hidden.to_dict()}{hidden._repr_html_()}"


@pytest.mark.slow
def test_losers_are_dropped_early_and_a_rubric_that_breaks_the_replies_only_loses(lab, config):
    def decide(options, word):
        return "I cannot say." if "Not " in options["billing"] else by_typical_words(options, word)

    result = lab.tune_rubric(config, "it", rounds=1, concurrency=1, transport=model(decide))

    tried, size = result.frame.set_index("variant"), len(parts_of(lab)["development"])
    assert result.test["accuracy"] == 1 and not result.stopped
    assert tried.loc["round 1: what a label is not", "n"] == 20
    assert (tried["n"] == size).sum() <= 3 < len(tried)
    assert tried["stopped_early"].equals(tried["n"] < size)


def test_successive_halving_costs_half_of_asking_everyone():
    assert successive_halving(8, 200) == [(8, 50), (4, 100), (2, 200)]
    assert calls_in(successive_halving(8, 200)) == 8 * 50 + 4 * 50 + 2 * 100
    assert successive_halving(1, 20) == [(1, 20)]


def test_a_dry_run_gives_the_estimate_and_makes_no_call(lab, config):
    store = ("--store", lab.store.location)
    given = ("tune", "rubric", "--config", config, "--classifier", "it", "--dry-run", *store)

    found = cli(*given, "--json").json

    assert (found["calls"], found["change"]) == (0, None)
    # A call has between 50 and 300 tokens, at a dollar a million.
    assert 50e-6 < found["estimate"]["cost_usd"] / found["estimate"]["calls"] < 300e-6
    assert f"Up to {found['estimate']['calls']:,} calls" in cli(*given).out


@pytest.mark.parametrize("cap", [{"max_calls": 220}, {"max_cost": 220 * 52e-6}])
@pytest.mark.slow
def test_the_search_leaves_room_under_the_cap_for_the_test(lab, config, cap):
    provider = model()

    result = lab.tune_rubric(config, "it", max_rows=20, transport=provider, **cap)

    assert len(provider.bodies) <= 220
    assert (result.rounds, result.stopped, result.test["accuracy"]) == (1, None, 1)
    assert any("would fit under the cap" in note for note in result.notes)


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.slow
def test_the_bill_prices_the_longer_rubric_on_the_locked_requests(lab, config, tmp_path, has_run):
    """Keywords answer some requests for nothing. A call costs a millionth of a dollar a character."""

    def reply(body):
        label = by_typical_words(options_of(body), text_of(body).split()[0])
        usage = {"prompt_tokens": len(body["messages"][0]["content"]), "completion_tokens": 0}
        return completion(label, usage=usage)

    free = keywords(keywords={"code": WORDS["code"]})
    rules = [{"when": {"domain": "travel"}, "provider": "chat", "model": "spare"}]
    default = {"default_provider": "chat", "default_model": "m"}
    routers = [
        {"name": "rules", "type": "policy", "config": {"rules": rules}},
        {"name": "default", "type": "simple", "config": default},
    ]
    gated = config_of(free, LLM | {"only_if_unset": True}, prices=(1, 1), routers=routers)
    config, provider = write_config(tmp_path, gated), Provider(reply)
    if has_run:
        lab.run(config, "it", transport=provider)

    result = lab.tune_rubric(config, "it", max_rows=20, test_rows=99, rounds=1, transport=provider)

    locked = [true_label(text.split()[0]) for text in parts_of(lab)["test"]]
    counted = [row["label"] for row in labelled()] if has_run else locked
    calls = 1000 * (1 - counted.count("code") / len(counted))
    found = result.to_dict()
    for side, body in (("before", provider.bodies[0]), ("after", provider.bodies[-1])):
        price = len(body["messages"][0]["content"]) / 1e6
        assert found[side]["classifier_calls_per_1000"] == pytest.approx(calls)
        assert found[side]["classifier_cost_usd_per_1000"] == pytest.approx(calls * price)
        assert found[side]["n_labels"] == len(locked)
    assert found["before"]["accuracy"] == pytest.approx(1 - locked.count("travel") / len(locked))
    assert found["after"]["route_accuracy"] > found["before"]["route_accuracy"]
    assert say.dollars(found["after"]["classifier_cost_usd_per_1000"]) in result.conclusion()


@pytest.mark.slow
def test_labels_that_another_classifier_shares_are_not_changed_for_it(lab, config, tmp_path):
    shared = list(WORDS)
    both = [
        {"name": name, "type": "llm", "config": {"model": "m", "labels": shared}}
        for name in ("first", "it")
    ]
    config, provider = write_config(tmp_path, yaml.safe_dump(config_of(*both))), model()

    result = lab.tune_rubric(config, "first", max_rows=15, rounds=1, transport=provider)

    first, second = yaml.safe_load(apply(result.snippet, config))["classifiers"]
    assert first["config"]["labels"] != shared == second["config"]["labels"]
