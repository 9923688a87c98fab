"""Certified thresholds from a store, and what the patched config then does."""

import numpy as np
import pytest
from scipy.stats import binom

from routelab import Router
from routelab.core.errors import ConfigError, DataError
from routelab.evaluation.certify import certify_threshold
from tests.classifiers.fakes import Provider, answers, choice, text_of
from tests.support import cli, write_config, write_rows
from tests.tuning.patching import apply

CONFIG = """\
# Our router.
providers:
  host: {type: decisions, endpoint: "http://127.0.0.1/v1/systemone", models: [jev]}  # The host.
classifiers:
  # It decides.
  - name: decide
    type: decisions
    config:
      model: jev  # Pinned.
      threshold:
        # Measured in May.
        size: {at_least: 0.1}
      questions:
        topic: {axis: domain, labels: [code, chat]}
        size: {axis: size, labels: [big, small]}
"""


def drawn(n, seed=0):
    """Confidences in ties, and errors that thin out as they rise."""
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.5, 1, n).round(2)
    return confidence, rng.random(n) < 2 * (1 - confidence) ** 2


def imported(lab, tmp_path, confidence, wrong, **columns):
    rows = [
        {"text": f"t{n}", "label": "chat" if wrong[n] else "code", "classifier": "c"}
        | {"verdict": "code", "confidence": confidence[n]}
        | {name: values[n] for name, values in columns.items()}
        for n in range(len(wrong))
    ]
    lab.import_(write_rows(tmp_path / "verdicts.jsonl", rows))


def host(model):
    def reply(body):
        said = {"topic": choice("code", float(text_of(body).split()[1])), "size": choice("big")}
        return answers(**said) | {"model": model}

    return Provider(reply)


def test_the_command_reports_what_the_rows_bear_out(lab, tmp_path):
    confidence, wrong = drawn(1000)
    imported(lab, tmp_path, confidence, wrong)

    found = cli(
        "tune", "threshold", "--max-error", 0.1, "--store", lab.store.location, "--json"
    ).json

    kept = confidence >= found["threshold"]
    assert found["coverage"] == pytest.approx(kept.mean())
    assert binom.cdf(wrong[kept].sum(), kept.sum(), 0.1) <= 0.05
    assert wrong[kept].mean() < found["error_bound"] <= 0.1
    assert found["uncertified_coverage"] > found["coverage"] > 0.5


def test_labels_count_as_one_over_their_chance(lab, tmp_path):
    confidence, wrong = drawn(1500)
    chance = np.where(wrong, 0.1, 0.3)
    imported(lab, tmp_path, confidence, wrong, chance=chance)

    result = lab.tune_threshold("c", 0.1)

    assert (
        result.threshold == certify_threshold(confidence, wrong, 0.1, weights=1 / chance).threshold
    )
    assert result.threshold > certify_threshold(confidence, wrong, 0.1).threshold


@pytest.mark.parametrize(
    ("confidence", "wrong", "words"),
    [
        ([0.8, 0.9] * 10, [False] * 20, "more requests"),
        ([0.8, 0.9, 0.9] * 100, [True, False] * 150, "more labels would not help"),
        ([None] * 100, [False] * 100, "carry no confidence"),
    ],
)
def test_nothing_certified_is_an_answer(lab, tmp_path, confidence, wrong, words):
    imported(lab, tmp_path, confidence, wrong)

    result = lab.tune_threshold()

    assert (result.threshold, result.coverage, result.snippet) == (None, 0, "")
    assert words in result.conclusion()
    assert result.plot() is not None
    with pytest.raises(DataError, match="between 0 and 1"):
        lab.tune_threshold(max_error=5)


@pytest.mark.slow
def test_the_patched_config_declines_as_measured_and_is_tied_to_both_versions(
    lab, tmp_path, monkeypatch
):
    monkeypatch.setenv("SECRET", "hunter2")
    confidence, wrong = drawn(200)
    texts = [f"t{n} {it}" for n, it in enumerate(confidence)]
    rows = [{"text": it, "label": "chat" if wrong[n] else "code"} for n, it in enumerate(texts)]
    lab.import_(write_rows(tmp_path / "labels.jsonl", rows))
    path, model = write_config(tmp_path, CONFIG), "jev-${SECRET}"
    lab.run(path, transport=host(model))
    result = lab.tune_threshold("decide", 0.15, config=path)
    command = ("tune", "threshold", "--classifier", "decide", "--max-error", 0.15, "--config", path)

    patched = apply(cli(*command, "--store", lab.store.location).out, path)

    router = Router.from_config(path, transport=host(model))
    answered = ["domain" in router.classify(it).values for it in texts]
    assert answered == (confidence >= result.threshold).tolist()
    assert 0 < result.coverage == pytest.approx(np.mean(answered))
    assert Router.from_config(path, transport=host("jev-2")).classify("t 1").values == {
        "size": "big"
    }
    reworded = patched.replace("[code, chat]", "[code, chat, maths]")
    with pytest.raises(ConfigError, match="was measured on version"):
        Router.from_config(write_config(tmp_path, reworded))

    write_config(tmp_path, CONFIG.replace("[code, chat]", "[code, chat, maths]"))
    stale = lab.tune_threshold("decide", 0.15, config=path)
    assert not stale.snippet
    assert "has changed in the config" in " ".join(stale.notes)
    lab.run(path, limit=30, transport=host("jev-2"))
    assert lab.tune_threshold("decide").to_dict()["n"] == 30
