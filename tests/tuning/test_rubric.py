"""Rubrics: where they fail, variants side by side, and a writer that improves them."""

import json
import random
import re

import httpx
import pytest
import yaml

from routelab import Workbench
from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import ConfigError, DataError, TooLittleDataError
from routelab.evaluation.intervals import Estimate
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.tuning.rubrics.keywords import Keyword
from routelab.lab.tuning.rubrics.rewriting import as_description
from routelab.lab.tuning.rubrics.splits import split
from routelab.lab.tuning.rubrics.variants import find_rubric
from routelab.store.queries import Window
from tests.classifiers.fakes import Provider, answers, choice, text_of
from tests.support import cli, write_config, write_rows
from tests.tuning.patching import apply

CONFIG = """\
providers:
  chat: {type: openai, endpoint: "http://127.0.0.1/v1", models: [m, writer]}
  host: {type: decisions, endpoint: "http://127.0.0.1/v1/systemone", models: [jev]}
classifiers:
  - name: words
    type: heuristic
    config:
      keywords:
        code:
          - traceback  # Sure.
          - compile    # Less so.
        chat: [hello, "hi "]  # Greetings.
  - name: llm
    type: llm
    config:
      model: m
      threshold: 0.5
      labels:
        - chat  # The usual one.
        - code
  - name: choice
    type: decisions
    config:
      model: jev
      questions: {topic: {axis: domain, labels: [chat, code]}}  # Bare.
  - name: score
    type: decisions
    config:
      model: jev
      questions:
        topic:
          axis: domain
          type: score
          levels:
            - name: chat  # Low.
            - code: ""    # High.
"""
MARKS = {"code": "zpython", "chat": "zweather"}
GOOD, BAD = {"labels": {"code": "Mentions zpython."}}, {"labels": {"code": "Mentions anything."}}


def labelled(count=150):
    return [
        {"text": f"zplease consider {MARKS[label]} zitem{n} again today", "label": label}
        for n, label in enumerate(random.Random(0).choices(["code", "chat", "chat"], k=count))
    ]


def model(writes="Mentions zpython."):
    """It knows code only from a rubric that says how, and is swayed by the order of options."""

    def reply(body):
        if body["model"] == "writer":
            asked_about_code = text_of(body).endswith('"code".')
            return (writes(body) if callable(writes) else writes) if asked_about_code else "Talk."
        text = text_of(body)
        rubric = json.dumps(body.get("questions") or body["messages"][0])
        label = "code" if "zpython" in rubric and "zpython" in text else "chat"
        if "anything" in rubric:
            label = "chat" if "zpython" in text else "code"
        elif '"score"' not in rubric and rubric.find("code") < rubric.find("chat"):
            label = "code"
        if '"score"' in rubric:
            return answers(topic={"type": "score", "score": float(label == "code")})
        return answers(topic=choice(label)) if "questions" in body else label

    return Provider(reply)


@pytest.fixture
def config(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "labels.jsonl", labelled()))
    return write_config(tmp_path, CONFIG)


def parts_of(lab):
    with lab.store.read() as connection:
        parts = split(connection, load_evidence(connection, None, Window()))
    return {name: {it.request.text: it.id for it in part.items} for name, part in parts.items()}


def test_no_item_changes_its_split_as_labels_and_traffic_come_and_go(lab, tmp_path):
    rows = [it | {"id": str(n), "session": f"s{n // 3}"} for n, it in enumerate(labelled(240))]
    for n, row in enumerate(rows):
        row["timestamp"] = "2020-01-01" if n % 3 == 0 else "2020-02-01"
    some = [it if n % 3 == 1 else it | {"label": None} for n, it in enumerate(rows)]
    lab.import_(write_rows(tmp_path / "first.jsonl", some))
    before = parts_of(lab)
    hellos = [
        {"id": f"h{n}", "session": f"s{n}", "text": "hello", "label": "chat"} for n in range(80)
    ]

    lab.import_(write_rows(tmp_path / "more.jsonl", rows + hellos))
    lab.forget(until="2020-01-15")
    after = parts_of(lab)

    assert all(before[name].items() < after[name].items() for name in before)
    assert sum("hello" in part for part in after.values()) == 1
    session_of = {it["text"]: it["session"] for it in rows}
    sessions = [{session_of[it] for it in part if it != "hello"} for part in after.values()]
    assert sum(map(len, sessions)) == len(set().union(*sessions)) == 80


def test_too_few_labels_are_refused(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "labels.jsonl", labelled(12)))
    with pytest.raises(TooLittleDataError, match="too few to split"):
        lab.boundaries()


@pytest.mark.parametrize(("hits", "suggested"), [(1, False), (2, False), (3, True)])
def test_a_keyword_needs_a_few_held_out_matches(hits, suggested):
    assert Keyword("code", "python", hits, Estimate(1.0, 0.0, 1.0)).held_up is suggested


@pytest.mark.slow
def test_boundaries_and_keywords_come_from_the_open_splits(lab, config, tmp_path):
    locked = parts_of(lab)["test"]
    lab.run(config, "llm", transport=model())
    result = lab.boundaries(config=config)
    rows = [it for it in labelled() if it["text"] not in locked]

    (worst,) = result.to_dict()["boundaries"]
    assert (worst["label"], worst["verdict"]) == ("code", "chat")
    assert worst["items"] == sum(it["label"] == "code" for it in rows)
    assert "zpython" in worst["words_for_label"]
    assert not set(result.examples["text"]) & set(locked)
    checked = sum("zweather" in it for it in parts_of(lab)["development"])
    assert result.keywords.query("keyword == 'zweather'")[
        ["n", "precision"]
    ].to_numpy().tolist() == [[checked, 1]]
    assert result.plot() is not None

    patched = apply(result.snippet, config)
    words = yaml.safe_load(patched)["classifiers"][0]["config"]["words"]
    assert "zweather" in words["chat"] and "zpython" in words["code"]
    assert '[hello, "hi "]' in patched and "- compile    # Less so.\n" in patched

    relabelled = [{"text": it, "label": "locked"} for it in locked]
    lab.import_(write_rows(tmp_path / "new.jsonl", relabelled))
    assert "locked" in set(lab.labels()["label"])
    assert lab.boundaries().keywords.equals(result.keywords)


@pytest.mark.slow
@pytest.mark.parametrize("classifier", ["llm", "choice", "score"])
def test_a_writer_improves_bare_labels_and_never_sees_the_other_splits(
    lab, config, classifier, monkeypatch
):
    monkeypatch.setenv("SECRET", "hunter2")
    written = "Mentions zpython: ${SECRET} # or not."
    provider, parts = model(f'Description: "{written}"'), parts_of(lab)
    options = {
        "writer": "writer",
        "search": False,
        "rounds": 2,
        "max_rows": 20,
        "transport": provider,
    }

    result = lab.tune_rubric(config, classifier, **options)

    found = result.to_dict()
    assert found["test"]["accuracy"] == 1 > found["test"]["current"]
    assert (found["test"]["n"], found["test"]["broken"], found["test"]["looks"]) == (20, 0, 1)
    read = "".join(text_of(it) for it in provider.bodies if it["model"] == "writer")
    assert any(it in read for it in parts["train"])
    assert not any(it in read for it in parts["test"] | parts["development"])
    locked = [it in parts["test"] for it in provider.texts]
    assert locked == sorted(locked)
    assert sum(locked) == 2 * 20
    assert "hunter2" not in json.dumps(provider.bodies)

    calls = len(provider.bodies)
    assert lab.tune_rubric(config, classifier, **options).test["looks"] == 1
    assert len(provider.bodies) == calls
    apply(result.snippet, config)
    shipped = ClassifierStack.from_config(config).named(classifier)
    assert shipped.rubrics["domain"]["labels"]["code"] == written
    assert (shipped.version, shipped.thresholds) == (result.best.classifier.version, {})


def test_a_description_that_copies_a_prompt_is_rejected(lab, config):
    provider = model(lambda body: "Like " + re.search("zplease.*today", text_of(body))[0])

    result = lab.tune_rubric(
        config, "llm", writer="writer", search=False, rounds=2, max_rows=15, transport=provider
    )

    assert (result.rejected, result.test, result.snippet) == (2, None, "")
    rubrics = [it["messages"][0]["content"] for it in provider.bodies]
    assert "zplease" not in "".join(rubrics)


@pytest.mark.slow
def test_a_name_from_the_prompts_reaches_no_diff(tmp_path, config):
    rows = labelled()
    for row in rows:
        row["text"] += ", to Li Wu of Acme" * (row["label"] == "code")
    provider = model("Mentions zpython, as Wu does.")
    with Workbench(tmp_path / "names.db", progress=False) as lab:
        lab.import_(write_rows(tmp_path / "names.jsonl", rows))
        result = lab.tune_rubric(
            config, "llm", writer="writer", rounds=1, max_rows=15, transport=provider
        )
        keywords = lab.boundaries().snippet

    assert result.rejected == 1
    assert "zpython" in result.snippet and not re.search("(?i)wu|acme", result.snippet)
    assert "zweather" in keywords and "acme" not in keywords


@pytest.mark.slow
def test_variants_race_and_a_clear_loser_is_dropped(lab, config, tmp_path):
    development = parts_of(lab)["development"]
    path = write_config(tmp_path, {"good": GOOD, "bad": BAD}, "variants.yaml")

    result = lab.tune_rubric(config, "llm", variants=path, transport=model())

    current, good, bad = result.to_dict()["variants"]
    code = sum("zpython" in it for it in development)
    assert (good["n"], good["fixed"], good["broken"]) == (len(development), code, 0)
    assert current["accuracy"] == pytest.approx(1 - code / len(development))
    assert bad["stopped_early"]
    assert bad["n"] == 40 < good["n"]
    assert result.changed_rows()["fixed"].sum() == code
    assert "`good` is better" in result.conclusion()
    assert result.plot() is not None


@pytest.mark.slow
@pytest.mark.parametrize("cap", [0, 7, 30])
def test_a_cap_holds_keeps_the_test_unseen_and_can_be_resumed(lab, config, cap):
    provider = model()
    options = {"variants": {"good": GOOD}, "max_rows": 10, "transport": provider}

    stopped = lab.tune_rubric(
        config, "llm", max_calls=cap, writer="writer", sensitivity=cap < 20, **options
    )

    assert (len(provider.bodies), stopped.test, stopped.snippet) == (cap, None, "")
    assert "cut short" in repr(stopped)
    assert stopped.plot() is not None
    assert lab.tune_rubric(config, "llm", **options).test["looks"] == 1
    assert len({json.dumps(it) for it in provider.bodies}) == len(provider.bodies)


def test_an_outage_is_not_taken_for_a_bad_rubric(lab, config):
    down = Provider(httpx.Response(400, json={"error": {"message": "no such model"}}))

    result = lab.tune_rubric(config, "llm", variants={"good": GOOD}, max_rows=10, transport=down)

    assert len(down.bodies) == 10
    assert "got no reply" in repr(result)
    assert "no such model" in repr(result)


@pytest.mark.parametrize("classifier", ["llm", "choice", "score"])
def test_sensitivity_to_order_and_to_repeats(lab, config, classifier):
    provider = model()

    result = lab.tune_rubric(config, classifier, sensitivity=True, max_rows=10, transport=provider)

    expected = {"asked again": 0} | ({} if classifier == "score" else {"options reversed": 1})
    assert {it["when"]: it["changed"] for it in result.sensitivity} == expected
    assert len(provider.bodies) == 10 * (1 + len(expected))


def test_what_guardrails_take_out_reaches_no_model(lab, config, tmp_path):
    guardrails = """guardrails:
  pre:
    - {name: a, type: prompt_rewrite, config: {mode: regex, match: zplease, action: strip, where: [messages]}}
    - {name: b, type: prompt_rewrite, config: {mode: regex, match: zitem1, action: block, where: [messages]}}
"""
    provider, path = model(), write_config(tmp_path, CONFIG + guardrails)

    result = lab.tune_rubric(
        path, "llm", writer="writer", rounds=1, max_rows=20, transport=provider
    )

    assert result.test["accuracy"] == 1
    assert not re.search("zplease|zitem1", json.dumps(provider.bodies))


@pytest.mark.slow
def test_nothing_from_a_prompt_is_shown_without_text(lab, config):
    lab.run(config, "llm", limit=60, transport=model())
    with Workbench(lab.store.location, include_text=False, progress=False) as discreet:
        found = discreet.boundaries(config=config)
        tried = discreet.tune_rubric(config, "llm", writer="writer", max_rows=10, transport=model())
        tables = [found.examples, found.keywords, found.frame, tried.changed_rows()]

        assert all(len(it) for it in tables)
        shown = [f"{it!r}{it.to_dict()}{it._repr_html_()}" for it in (found, tried)]
        assert not re.search(
            r"\bz(please|python|weather|item)", "".join(shown + [it.to_csv() for it in tables])
        )


def test_other_descriptions_keep_their_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    written = CONFIG.replace("labels: [chat, code]", 'labels: [{chat: "${SECRET}"}, code]')
    stack = ClassifierStack.from_config(write_config(tmp_path, written))

    varied = find_rubric(stack, "choice", "domain").vary("new", GOOD)

    assert "hunter2" not in varied.text
    assert varied.classifier.rubrics["domain"]["labels"]["code"] == GOOD["labels"]["code"]


def test_mistakes_are_named_before_any_call(lab, config):
    provider = model()
    for classifier, options, error, words in [
        ("llm", {"variants": {"x": {"labels": {"cod": "."}}}}, DataError, 'Did you mean "code"'),
        ("llm", {"variants": {"x": "text"}}, DataError, "must be a map"),
        ("llm", {"writer": "writr"}, ConfigError, 'Did you mean "writer"'),
        ("llm", {"writer": "jev"}, ConfigError, "jev"),
        ("llm", {"search": False}, DataError, "With the search turned off"),
        ("llm", {"search": False, "examples": True}, DataError, "is a part of the search"),
        ("llm", {"test_rows": 2}, DataError, "5 or more"),
        ("words", {"sensitivity": True}, ConfigError, "no labels or levels"),
    ]:
        with pytest.raises(error, match=words):
            lab.tune_rubric(config, classifier, transport=provider, **options)
    assert provider.bodies == []
    store = ("--store", lab.store.location)
    assert "needs --config" in cli("tune", "rubric", "--writer", "writer", *store).err
    assert cli("tune", "rubric", "--json", *store).json["keywords"]


@pytest.mark.parametrize(
    ("reply", "description"),
    [
        ('Sure!\n**Code**: "About software."', "About software."),
        ('"Code" messages are about software.', '"Code" messages are about software.'),
    ],
)
def test_a_reply_loses_its_heading_and_only_quotes_that_enclose_it(reply, description):
    assert as_description(reply, "code") == description
