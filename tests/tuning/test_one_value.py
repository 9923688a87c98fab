"""What a tuner promises is what the router does, and every command gives one accuracy."""

import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from routelab import Router
from tests.classifiers.fakes import Provider, answers, choice, refusal, text_of
from tests.support import cli, write_config, write_rows
from tests.tuning.patching import apply

NAMES = ["code", "coding", "chat"]
DAY = datetime(2026, 3, 2, tzinfo=UTC)
CONFIG = """\
providers:
  chat: {type: openai, endpoint: "http://127.0.0.1/v1", models: [m, big, small]}
  host: {type: decisions, endpoint: "http://127.0.0.1/v1/systemone", models: [jev]}
model_catalog:
  - {provider: chat, model: m, input_cost_per_mtok: 30, output_cost_per_mtok: 30}
  - {provider: chat, model: big, input_cost_per_mtok: 9, output_cost_per_mtok: 9}
  - {provider: chat, model: small, input_cost_per_mtok: 1, output_cost_per_mtok: 1}
  - {provider: host, model: jev, input_cost_per_mtok: 1, output_cost_per_mtok: 1}
classifiers:
  - name: decide
    type: decisions
    config:
      model: jev
      fallback: FALLBACK
      questions: {topic: {axis: domain, labels: [code, coding, chat]}}
  - name: llm
    type: llm
    only_if_unset: true
    config: {model: m, labels: [code, coding, chat]}
routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {domain: code}, provider: chat, model: big}
        - {when: {domain: coding}, provider: chat, model: big}
  - {name: rest, type: simple, config: {default_provider: chat, default_model: small}}
"""


def words(rng, count=5):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(count))


def merged(name):
    return "code" if name == "coding" else name


class World:
    """Traffic with ties, failures and two names for one label, labelled through the queue."""

    def __init__(self, lab, folder, seed, requests=500, labels=300):
        rng, self.said, self.truth = random.Random(seed), {}, {}
        for _ in range(requests):
            truth, sure = rng.choice(NAMES), rng.choice([0.4, 0.5, 0.5, 0.7, 0.9, 0.98])
            guess = truth if rng.random() < sure + 0.1 else rng.choice(NAMES)
            runner_up, last = rng.sample([name for name in NAMES if name != guess], 2)
            second = min(round(1 - sure - 0.02, 2), sure - 0.02)
            shares = {guess: sure, runner_up: second, last: round(1 - sure - second, 2)}
            decided = answers(topic=choice(guess, rng.choice([0.0, *[sure] * 30]), **shares))
            text = f"{words(rng)} {merged(truth) * (rng.random() < 0.7)}".strip()
            self.truth[text] = merged(truth)
            self.said[text] = {
                "jev": refusal(400) if rng.random() < 0.05 else decided,
                "m": refusal(400) if rng.random() < 0.03 else rng.choice([truth] * 9 + NAMES),
            }
        self.provider = Provider(lambda body: self.said[text_of(body)][body["model"]])
        fallback = "      fallback: llm\n" * (seed % 2)
        self.config = write_config(folder, CONFIG.replace("      fallback: FALLBACK\n", fallback))
        rows = [
            {"text": text, "timestamp": (DAY + timedelta(days=n % 2, seconds=n)).isoformat()}
            for n, text in enumerate(self.truth)
        ]
        lab.import_(write_rows(folder / "traffic.jsonl", rows))
        lab.run(self.config, ["decide", "llm"], transport=self.provider)
        lab.rename_label("coding", "code")
        lab.export_queue(path := folder / "sheet.csv", labels)
        sheet = pd.read_csv(path)
        sheet.assign(label=sheet["text"].map(self.truth)).to_csv(path, index=False)
        lab.import_queue(path)

    def router(self):
        return Router.from_config(self.config, transport=self.provider)


def weights_of(lab, world):
    """As the manual has them: one over the probability, scaled to the two known strata."""
    answered = (
        lab.verdicts()
        .query("classifier != 'merged'")
        .drop_duplicates(["text", "classifier"], keep="last")
    )
    verdicts = answered.pivot(index="text", columns="classifier", values="verdict").fillna("")
    contested = verdicts["decide"] != verdicts["llm"]
    weights = 1 / lab.labels().set_index("text")["chance"]
    for stratum in (contested, ~contested):
        own = weights.index.intersection(stratum.index[stratum])
        weights[own] *= stratum.sum() / weights[own].sum()
    return weights


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_patched_router_does_what_each_tuner_reported(lab, tmp_path, seed):
    world = World(lab, tmp_path, seed)
    original, weights = world.config.read_text(), weights_of(lab, world)

    threshold = lab.tune_threshold("decide", 0.15, config=world.config)
    apply(threshold.snippet, world.config)
    router = world.router()
    winners = {text: router.classify(text).winners.get("domain") for text in world.truth}
    kept = {text: won.value for text, won in winners.items() if won and won.classifier == "decide"}
    assert len(kept) / len(winners) == pytest.approx(threshold.coverage)
    own = weights[weights.index.isin(kept)]
    wrong = [merged(kept[text]) != world.truth[text] for text in own.index]
    reported = threshold.frame.query("threshold >= @threshold.threshold")["risk"].iloc[-1]
    assert np.average(wrong, weights=own) == pytest.approx(reported)
    assert reported <= 0.15

    world.config.write_text(original)
    cascade = lab.tune_cascade(config=world.config, tolerance=0.04)
    if cascade.snippet:
        apply(cascade.snippet, world.config)
    router = world.router()
    signals = [router.classify(text) for text in weights.index]
    said = [merged(signal.values.get("domain")) for signal in signals]
    right = [value == world.truth[text] for value, text in zip(said, weights.index, strict=True)]
    calls = [len(signal.standing) for signal in signals]
    chosen = cascade.to_dict()["recommendation"]
    assert np.average(right, weights=weights) == pytest.approx(chosen["accuracy"])
    assert np.average(calls, weights=weights) == pytest.approx(chosen["calls"])

    world.config.write_text(original)
    routes = lab.tune_routes(world.config)
    if routes.snippet:
        apply(routes.snippet, world.config)
    router, found = world.router(), routes.to_dict()
    models = [
        router.route({"messages": [{"role": "user", "content": text}]}).model
        for text in weights.index
    ]
    due = ["big" if world.truth[text] == "code" else "small" for text in weights.index]
    rows = {row["classifier"]: row for row in found["classifiers"]}
    reported = rows.get(found["recommended"], found["as_configured"])["route_accuracy"]
    assert np.average(np.equal(models, due), weights=weights) == pytest.approx(reported)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_every_command_gives_a_classifier_one_accuracy(lab, tmp_path, seed):
    world = World(lab, tmp_path, seed, labels=120)
    weights = weights_of(lab, world)
    verdicts = (
        lab.verdicts()
        .query("classifier == 'llm'")
        .drop_duplicates("text", keep="last")
        .set_index("text")["verdict"]
    )
    right = [verdicts[text] == world.truth[text] for text in weights.index]

    def of_llm(rows):
        return next(row for row in rows if row["classifier"] == "llm")

    compared = of_llm(lab.compare().to_dict()["classifiers"])
    assert compared["accuracy"] == pytest.approx(np.average(right, weights=weights))
    others = [
        of_llm(lab.compare("llm").to_dict()["classifiers"]),
        lab.train(encoder=None, teacher="llm").to_dict()["call"],
        of_llm(lab.tune_routes(world.config).to_dict()["classifiers"]),
    ]
    for row in others:
        for key in ("accuracy", "accuracy_low", "accuracy_high", "n"):
            assert row[key] == pytest.approx(compared[key])
    call = lab.train(encoder=None).to_dict()["call"]
    assert call["accuracy"] == pytest.approx(lab.compare().frame["accuracy"].max())
    alone = {row["order"][0]: row for row in lab.tune_cascade().to_dict()["alone"]}
    assert alone["llm"]["accuracy"] == pytest.approx(compared["accuracy"])

    night = lab.compare(since="2026-03-03", until="2026-03-04").to_dict()
    readings = lab.watch("2026-03-03").frame.set_index(["kind", "subject"])["value"]
    assert readings["accuracy", "llm on domain"] == pytest.approx(
        of_llm(night["classifiers"])["accuracy"]
    )
    assert readings["agreement"].item() == pytest.approx(night["pairs"][0]["agreement"])


@pytest.mark.slow
def test_the_report_gives_the_accuracy_that_compare_gives(lab, tmp_path):
    World(lab, tmp_path, 0, labels=120)
    compared = lab.compare().frame.set_index("classifier")["accuracy"]

    lab.report(tmp_path / "report", notebooks=["compare"])

    summary = (tmp_path / "report/summary.json").read_text()
    assert all(json.dumps(accuracy) in summary for accuracy in compared)


def test_a_merge_of_labels_adds_no_confidence_that_the_router_lacks(lab, tmp_path):
    rng, rows = random.Random(0), []
    for n in range(400):
        shares = {"code": 0.5, "coding": 0.48, "chat": 0.02}
        if n % 10 == 0:
            shares = {"code": 0.9, "coding": 0.0, "chat": 0.1}
        rows.append(
            {"text": words(rng), "label": "chat" if n % 50 == 0 else "code", "classifier": "c"}
            | {"verdict": "code", "probabilities": shares}
        )
    lab.import_(write_rows(tmp_path / "verdicts.jsonl", rows))
    lab.rename_label("coding", "code")

    assert set(lab.tune_threshold().frame["threshold"]) == {0.5, 0.9}


def test_a_renamed_label_flips_no_route_in_a_replay(lab, tmp_path):
    world = World(lab, tmp_path, 0, requests=60, labels=10)
    before = lab.replay(world.config).to_dict()["routes"]

    lab.rename_label("code", "programming")

    assert lab.replay(world.config).to_dict()["routes"] == before
    assert len(before) == 2


@pytest.mark.slow
def test_replay_does_not_grade_a_model_on_its_training_labels(lab, tmp_path):
    world = World(lab, tmp_path, 0, requests=150, labels=100)
    lab.train(tmp_path / "model", encoder=None)
    local = "  - {name: local, type: local, config: {model_path: model, threshold: 0}}\n"
    text = world.config.read_text().replace("classifiers:\n", f"classifiers:\n{local}")
    gated = text.replace("type: decisions\n", "type: decisions\n    only_if_unset: true\n")

    found = lab.replay(write_config(tmp_path, gated, "new.yaml"), world.config).to_dict()

    assert found["flipped"] > 5
    assert (found["fixed"], found["broken"], found["trained_on"]) == (0, 0, 100)


def coin_flips(families, variants=(str.lower, str.upper, "{}?".format, "{}.".format)):
    rng = random.Random(0)
    return [
        {"text": variant(text), "label": label, "classifier": "c", "verdict": "a"}
        for text, label in [(words(rng), rng.choice("ab")) for _ in range(families)]
        for variant in variants
    ]


@pytest.mark.parametrize("families", [200, 4000])
@pytest.mark.slow
def test_intervals_allow_for_near_duplicates(lab, tmp_path, families):
    lab.import_(write_rows(tmp_path / "labels.jsonl", coin_flips(families)))

    row = lab.compare().frame.iloc[0]

    margin = (row["accuracy_high"] - row["accuracy_low"]) / 2
    assert margin == pytest.approx(1.96 * 0.5 / families**0.5, rel=0.1)


def test_train_says_that_more_coin_flips_will_not_help(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "labels.jsonl", coin_flips(200)))

    found = cli(
        "train",
        "--out",
        tmp_path / "m",
        "--encoder",
        "none",
        "--store",
        lab.store.location,
        "--json",
    ).json

    assert found["rows_needed"] is None
    assert "will not help" in found["conclusion"]
    assert found["accuracy_high"] - found["accuracy_low"] > 0.13
