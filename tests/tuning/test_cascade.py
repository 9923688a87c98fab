"""Cascades from stored verdicts, and what the patched config then does in the real merge."""

import numpy as np
import pytest

from routelab import Router
from routelab.core.errors import DataError, TooLittleDataError
from tests.classifiers.fakes import Provider, answers, choice, refusal, text_of
from tests.support import cli, write_config, write_rows
from tests.tuning.patching import apply

CONFIG = """\
providers:
  chat: {type: openai, endpoint: "http://127.0.0.1/v1", models: [m, spare]}
  host: {type: decisions, endpoint: "http://127.0.0.1/v1/systemone", models: [jev]}
model_catalog:
  - {provider: chat, model: m, input_cost_per_mtok: 30, output_cost_per_mtok: 30}
  - {provider: chat, model: spare, input_cost_per_mtok: 90, output_cost_per_mtok: 90}
  - {provider: host, model: jev, input_cost_per_mtok: 1, output_cost_per_mtok: 1}
classifiers:
  # The dear one.
  - name: llm
    type: llm
    config: {model: m, labels: [code, chat, none], escape: none}  # It is nearly always right.
  # The useless one.
  - name: spare
    type: llm
    config: {model: spare, labels: [code, chat]}
  # The cheap one.
  - name: decide
    type: decisions
    shadow: 0.1  # On trial.
    config:
      model: jev
      questions: {topic: {axis: domain, labels: [code, chat, none], escape: none}}
  - name: words
    type: heuristic
    config: {keywords: {code: [python]}}
"""


def test_clinc_gives_the_published_figures(lab, shared):
    lab.import_(shared / "data/clinc150-jev-vs-llms/verdicts.jsonl")

    found = cli(
        "tune", "cascade", "--accuracy", 0.905, "--store", lab.store.location, "--json"
    ).json

    passed_on = {tuple(it["order"]): it["escalated"] for it in found["least_escalated"]}
    assert passed_on["jev", "gpt-5.6-terra"] == pytest.approx(0.22)
    assert passed_on["gpt-5.4-nano", "gpt-5.6-terra"] == pytest.approx(0.485)
    assert found["recommendation"]["held_out"]["n"] == 200
    assert "held-out labels" in found["conclusion"]


@pytest.mark.slow
def test_the_patched_config_is_as_right_and_as_dear_as_predicted(lab, tmp_path):
    rng, said, rows = np.random.default_rng(0), {}, []
    for n in range(150):
        label, sure = rng.choice(["code", "chat", "none"], p=[0.45, 0.45, 0.1]), rng.random()
        text = f"t{n}" + " python" * (label == "code" and n % 2)
        guess = label if rng.random() < 0.3 + sure else rng.choice(["code", "chat", "none"])
        said[text] = {"jev": answers(topic=choice(guess, round(sure, 1))), "spare": "chat"}
        said[text]["m"] = refusal(400) if n % 40 == 0 else str(label)
        rows.append({"text": text, "label": label})
    provider = Provider(lambda body: said[text_of(body)][body["model"]])
    lab.import_(write_rows(tmp_path / "labels.jsonl", rows))
    path = write_config(tmp_path, CONFIG)
    lab.run(path, ["llm", "spare", "decide", "words"], transport=provider)
    calls = len(provider.bodies)

    result = lab.tune_cascade(config=path, tolerance=0.02)
    chosen = result.to_dict()["recommendation"]
    apply(result.snippet, path)

    assert len(provider.bodies) == calls
    assert chosen["order"] == ["words", "decide", "llm"]
    router = Router.from_config(path, transport=provider)
    merged = [router.classify(it["text"]).values.get("domain") for it in rows]
    truth = [it["label"].replace("none", "unmatched") for it in rows]
    assert np.mean(np.equal(merged, np.array(truth, dtype=object))) == pytest.approx(
        chosen["accuracy"]
    )
    assert (len(provider.bodies) - calls) / 150 == pytest.approx(chosen["calls"])
    assert result.plot() is not None


def test_a_no_leaves_the_axis_open_for_the_next_classifier(lab, tmp_path):
    asking = "{topic: {axis: domain, type: noul, value: code}}"
    config = CONFIG.replace(
        "{topic: {axis: domain, labels: [code, chat, none], escape: none}}", asking
    )
    rows = [{"text": f"t{n} {it}", "label": it} for n, it in enumerate(["code", "chat"] * 15)]

    def reply(body):
        label = text_of(body).split()[1]
        yes = {"type": "noul", "noul": 0.9 if label == "code" else 0.1}
        return answers(topic=yes) if body["model"] == "jev" else label

    lab.import_(write_rows(tmp_path / "labels.jsonl", rows))
    lab.run(path := write_config(tmp_path, config), ["llm", "decide"], transport=Provider(reply))

    for given in (None, path):
        plans = lab.tune_cascade(config=given).plans
        chained = plans[plans["order"].map(tuple) == ("decide", "llm")]
        assert chained["escalated"].tolist() == [0.5]


def guessing(lab, tmp_path, n, axis="domain", chance=lambda right: None):
    rng, rows = np.random.default_rng(1), []
    for item in range(n):
        right = rng.random(4) < 0.5
        rows += [
            {"text": f"t{item}", "axis": axis, "label": "a", "classifier": f"c{index}"}
            | {"verdict": "a" if it else "b", "confidence": rng.random(), "chance": chance(right)}
            for index, it in enumerate(right)
        ]
    lab.import_(write_rows(tmp_path / "verdicts.jsonl", rows))
    return rows


@pytest.mark.slow
def test_the_held_out_estimate_is_not_fooled_by_the_search(lab, tmp_path):
    guessing(lab, tmp_path, 100)

    chosen = lab.tune_cascade(accuracy=1).to_dict()["recommendation"]

    assert chosen["accuracy"] > 0.6
    assert chosen["held_out"]["accuracy_low"] < 0.5 < chosen["held_out"]["accuracy_high"]


def test_labels_count_as_one_over_their_chance(lab, tmp_path):
    rows = guessing(lab, tmp_path, 60, chance=lambda right: 0.1 if right[0] else 0.9)

    alone = lab.tune_cascade(["c0", "c1"]).plans["accuracy"][0]

    own = [it for it in rows if it["classifier"] == "c0"]
    right, weights = [it["verdict"] == "a" for it in own], [1 / it["chance"] for it in own]
    assert alone == pytest.approx(np.average(right, weights=weights))


def test_what_cannot_be_chained_is_refused(lab, tmp_path):
    guessing(lab, tmp_path, 5)
    guessing(lab, tmp_path, 20, "tags")

    with pytest.raises(TooLittleDataError, match="Only 5 labelled"):
        lab.tune_cascade()
    with pytest.raises(TooLittleDataError, match="two classifiers"):
        lab.tune_cascade("c0")
    with pytest.raises(DataError, match="adds to `tags`"):
        lab.tune_cascade(axis="tags")
