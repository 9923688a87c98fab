"""`tune calibration`, from stored verdicts to a config that serves the correction."""

import json

import numpy as np
import pytest
import yaml
from scipy.special import softmax

from routelab import Router, Workbench
from routelab.classifiers.stack import ClassifierStack
from routelab.config.patch import without_tuning
from routelab.core.errors import DataError
from routelab.lab.tuning.patches import with_correction
from tests.classifiers.fakes import Provider, answers, choice, text_of
from tests.gateway import provider as upstream
from tests.gateway.servers import Gateway
from tests.support import cli, write_rows
from tests.tuning.patching import apply

LABELS = ["code", "chat", "other"]
CONFIG = """\
# Our router.
providers:
  host: {type: decisions, endpoint: "URL/host/v1/systemone", models: [jev]}
  main: {type: openai, endpoint: "URL/main/v1", models: [big, small]}
aliases:
  auto: {force: {}}
classifiers:
  - name: decide
    type: decisions
    config:
      model: jev  # Pinned.
      questions:
        topic: {axis: domain, labels: [code, chat]}
routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {domain: code}, provider: main, model: big}
  - name: rest
    type: simple
    config: {default_provider: main, default_model: small}
session_affinity: {enabled: false}
storage: {capture_content: true}
"""
RNG = np.random.default_rng(0)
SCORES = RNG.normal(size=(400, 3)) * 2
TRUTH = [LABELS[column] for column in (SCORES + RNG.gumbel(size=(400, 3))).argmax(axis=1)]


def reply(body, lean=3.0):
    """A decision model that favours `code`."""
    given = softmax(SCORES[int(text_of(body))] + [lean, 0, 0]).round(4)
    said = choice(LABELS[given.argmax()], 0.5, **dict(zip(LABELS, given.tolist(), strict=True)))
    return answers(topic=said)


def judged(lab, folder, text=CONFIG, url="http://127.0.0.1", lean=3.0):
    rows = [{"text": str(number), "label": TRUTH[number]} for number in range(200)]
    lab.import_(write_rows(folder / "labels.jsonl", rows))
    (config := folder / "router.yaml").write_text(text.replace("URL", url))
    lab.run(config, transport=Provider(lambda body: reply(body, lean)))
    return config


def stored(lab, tmp_path, verdicts, **columns):
    rows = [
        {"text": str(number), "classifier": "c", "label": label, "verdict": verdict} | columns
        for number, (label, verdict) in enumerate(verdicts)
    ]
    lab.import_(write_rows(tmp_path / "verdicts.jsonl", rows))


def answers_in(lab):
    said = lab.verdicts(classifiers=["decide", "merged"])
    return said.pivot_table("verdict", "text", "classifier", aggfunc="last")


@pytest.mark.slow
def test_every_tool_sees_the_correction_and_nothing_is_paid_for_again(lab, tmp_path):
    config = judged(lab, tmp_path)
    (old := tmp_path / "old.yaml").write_text(config.read_text())
    tuned = lab.tune_calibration(config=config)
    held_out = tuned.held_out
    assert held_out["accuracy_change_low"] > 0 > held_out["nll_change_high"]
    assert held_out["accuracy_before"] == pytest.approx(lab.compare().frame["accuracy"][0])
    assert held_out["nll_before"] == pytest.approx(lab.calibration().frame["nll"][0])
    assert lab.calibration().recalibration["nll_after"][0] == pytest.approx(
        held_out["nll_after"], abs=1e-3
    )
    assert "tune_calibration" in lab.calibration().conclusion()
    assert tuned.plot().get_lines()
    apply(tuned.snippet, config)

    lab.run(config, as_routed=True, transport=(unused := Provider()))
    assert not unused.requests
    again = lab.tune_calibration(config=config)
    assert (again.correction, again.held_out, again.snippet) == (tuned.correction, held_out, "")

    said = answers_in(lab)
    moved = ((said["decide"] == "code") != (said["merged"] == "code")).sum()
    assert lab.replay(config, against=old)["flipped"] == moved > 30
    # `merged` is as it was served. With the config, each label is left out of the fit instead.
    merged, left_out = lab.calibration("merged").frame, lab.calibration(config=config).frame
    assert left_out["accuracy"][0] == pytest.approx(merged["accuracy"][0], abs=0.03)
    assert left_out["nll"][0] == pytest.approx(held_out["nll_after"], abs=0.02)
    assert lab.compare(config=config).frame["accuracy"][0] == pytest.approx(left_out["accuracy"][0])

    for taught in ({}, {"teacher": "decide"}):
        call = lab.train(encoder=None, config=config, **taught)["call"]
        assert call["accuracy"] == pytest.approx(left_out["accuracy"][0])

    certified = lab.tune_threshold("decide", 0.25, config=config)
    assert certified.coverage > (lab.tune_threshold("decide", 0.25, config=old).coverage or 0)
    apply(certified.snippet, config)
    lab.run(config, as_routed=True, transport=unused)
    served = lab.compare("merged").frame["decline_rate"][0]
    assert 1 - served == pytest.approx(certified.coverage, abs=0.04)

    stack = ClassifierStack.from_config(config)
    for text in (
        with_correction(stack.config.text, stack, "decide", "domain", None),
        without_tuning(stack.config.text, stack.config, "decide"),
    ):
        plain = ClassifierStack.from_config(yaml.safe_load(text))
        assert plain.version == ClassifierStack.from_config(old).version


@pytest.mark.slow
def test_a_threshold_is_moved_so_that_it_keeps_the_same_share(lab, tmp_path):
    text = CONFIG.replace("# Pinned.", "# Pinned.\n      threshold: 0.9").replace(
        "{domain: code}", "{score: {classifier: decide, label: code, gte: 0.5}}"
    )
    config = judged(lab, tmp_path, text)

    def declined():
        lab.run(config, as_routed=True, transport=Provider())
        return lab.compare("merged").frame["declined"][0]

    before, tuned = declined(), lab.tune_calibration(config=config)
    apply(tuned.snippet, config)
    assert declined() == pytest.approx(before, abs=1) and 50 < before < 150
    assert "moves its threshold from 0.9" in " ".join(tuned.notes)
    assert "The bounds in 1 rule" in " ".join(tuned.notes)


def test_a_calibrated_classifier_gets_no_offer(lab, tmp_path):
    tuned = lab.tune_calibration(config=judged(lab, tmp_path, lean=0))
    assert (tuned.offered, tuned.reason, tuned["change"]) == (False, "no_gain", None)
    assert tuned.conclusion().startswith("No correction is offered for `decide`")


@pytest.mark.slow
def test_answers_alone_get_the_rate_at_which_each_is_right(lab, tmp_path):
    odd = "${HOME} 007"
    pairs = [("no", "no")] * 57 + [(odd, "no")] * 3 + [(odd, odd)] * 36 + [("no", odd)] * 24
    stored(lab, tmp_path, pairs, confidence=1.0)
    tuned = lab.tune_calibration()
    assert tuned.reads == "confidence" and "gives no probabilities" in " ".join(tuned.notes)

    config = yaml.safe_load(CONFIG.replace("URL", "http://127.0.0.1"))
    options = '{model: big, labels: ["no", "$\\x7bHOME} 007"]}'
    config |= {"routers": config["routers"][1:], "classifiers": "HERE"}
    entry = f"\n- name: c\n  type: llm\n  config: {options}"
    (path := tmp_path / "router.yaml").write_text(yaml.safe_dump(config).replace(" HERE", entry))
    apply(lab.tune_calibration(config=path).snippet, path)
    for label, rate in (("no", 0.95), (odd, 0.6)):
        source = (
            Router.from_config(path, transport=Provider(label)).route("hi").to_dict()["sources"]
        )
        assert (source["domain"]["value"], source["domain"]["confidence"]) == (
            label,
            pytest.approx(rate, abs=0.04),
        )


@pytest.mark.parametrize(
    ("count", "columns", "reason"),
    [
        (5, {"confidence": 0.9}, "too_few_labels"),
        (30, {}, "no_confidence"),
        (30, {"confidence": 0.9, "type": "local"}, "unsupported"),
    ],
)
def test_it_says_why_it_cannot_try(lab, tmp_path, count, columns, reason):
    stored(lab, tmp_path, [("a", "a"), ("a", "b")] * count, **columns)
    tuned = lab.tune_calibration()
    assert tuned.to_dict()["reason"] == reason and "No correction is offered" in repr(tuned)
    assert tuned.plot().texts
    with pytest.raises(DataError, match="no verdicts of a classifier"):
        lab.tune_calibration("nobody")


@pytest.mark.slow
def test_recorded_priorities_are_corrected(lab, shared):
    lab.import_(shared / "data/support-tickets-jev/verdicts.jsonl")
    ran = cli("tune", "calibration", "--axis", "priority", "--store", lab.store.path, "--json")
    held_out = json.loads(ran.out)["held_out"]
    assert held_out["nll_before"] == pytest.approx(1.3307, abs=1e-4)
    assert held_out["accuracy_change_low"] > 0 > held_out["nll_change_high"]


@pytest.mark.slow
def test_the_gateway_routes_by_the_correction_and_stores_both_verdicts(lab, tmp_path):
    provider = upstream.Provider()
    provider.says["host"] = lambda call: reply(call.body)
    config = judged(lab, tmp_path, url=provider.url)
    text = apply(lab.tune_calibration(config=config).snippet, config)
    fresh = [str(number) for number in range(200, 400)]
    with Gateway(tmp_path / "gateway", text) as gateway:
        routes = [gateway.chat(prompt).json()["model"] for prompt in fresh]
        gateway.settle()
    provider.close()

    # The formula in the docs, on what the provider said.
    written = yaml.safe_load(text)["classifiers"][0]["config"]["correction"]["domain"]
    raw, expected = [], []
    for prompt in fresh:
        answer = reply({"state": prompt})["answers"]["topic"]
        logs = {label: np.log(p + written["floor"]) for label, p in answer["probabilities"].items()}
        scores = {
            label: logs[label] / written["temperature"]
            + bias
            + sum(
                weight * logs[other]
                for other, weight in written.get("weights", {}).get(label, {}).items()
            )
            for label, bias in written["bias"].items()
        }
        raw.append(answer["choice"])
        expected.append(max(scores, key=scores.get))
    assert routes == ["big" if label == "code" else "small" for label in expected]
    assert np.equal(expected, TRUTH[200:]).mean() > np.equal(raw, TRUTH[200:]).mean() + 0.1
    with Workbench(gateway.store, progress=False) as served:
        said = answers_in(served)
        assert (said["merged"].tolist(), said["decide"].tolist()) == (expected, raw)
        assert served.replay(config)["flipped"] == 0
        shown = served.compare(config=config).evidence
        answers_shown = map(shown.vocabulary.name, shown.classifiers["decide"].answer)
        assert sorted(answers_shown) == sorted(expected)
