"""What `train` advises can be typed, and does what it says."""

import re
import shlex

import numpy as np
import pytest

from routelab.learn.choosing import labels_to_certify
from routelab.learn.plan import labels_to_hold_out
from routelab.learn.targets import AxisData
from tests.learn.traffic import TOPICS, traffic
from tests.support import cli


def store(lab, count, labelled, axis="domain", vague=0.3, wrong=0.0, judged=None):
    texts, labels = traffic(count, vague=vague)
    rng = np.random.default_rng(1)
    rows = [
        {"id": row, "text": text, "classifier": "llm", "type": "llm", "latency_ms": 100}
        | {"verdict": str(rng.choice(list(TOPICS))) if rng.random() < wrong else label}
        | {"label": label if row < labelled else None}
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    lab.import_(rows[:judged], axis=axis)


def test_the_advised_command_runs_in_a_shell_on_the_axis_that_was_trained(
    lab, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    store(lab, 200, 0, "topic", vague=0.1, wrong=0.3)
    store(lab, 200, 0, "other", vague=0.1)
    common = ("--encoder", "none", "--store", lab.store.location)

    found = cli(
        "train", "--out", "m", "--axis", "topic", "--teacher", "llm", "--json", *common
    ).json
    advised = shlex.split(re.search(r"`routelab (label .*?)`", found["conclusion"])[1])
    cli(*advised, *common)

    assert (tmp_path / "queue.xlsx").exists()
    assert advised[advised.index("--axis") + 1] == "topic"
    assert found["call"]["other_axes"] == ["other"]
    assert "also answers `other`" in found["conclusion"]


@pytest.mark.parametrize(("labels", "expected"), [(0, 50), (280, 220), (600, 330)])
def test_advice_counts_the_labels_that_are_not_held_out_too(labels, expected):
    more = labels_to_hold_out(AxisData(["a"] * labels + [None]), 20)

    assert labels_to_certify(labels + more) == labels_to_certify(labels) + 20
    assert more == pytest.approx(expected, abs=10)


@pytest.mark.slow
def test_a_noisy_teacher_leads_to_random_labels_and_a_bound_on_error(lab):
    store(lab, 600, 100, vague=0, wrong=0.3)

    trained = lab.train(teacher="llm", max_error=0.05, encoder=None)

    assert (trained["bound_on"], trained["certified"]) == ("disagreement", False)
    assert trained["rows_needed_low"] == pytest.approx(354 - 100, abs=5)
    assert trained["supported_error"] is None  # A looser limit would be tested on the labels.
    assert "teacher=" not in trained.conclusion()
    assert "Not certified" in trained.snippet


def test_a_bound_on_error_says_what_it_costs_against_the_call(lab):
    store(lab, 400, 400)

    trained = lab.train(max_error=0.35, encoder=None)

    assert trained["certified"]
    assert re.search(r"loses about [\d.]+ points", trained.conclusion())


def test_a_call_on_two_axes_is_saved_only_as_often_as_both_are_answered(lab):
    store(lab, 300, 0, "clean", vague=0)
    store(lab, 300, 0, "noisy", vague=0, wrong=0.6, judged=250)

    trained = lab.train(axis=["clean", "noisy"], teacher="llm", encoder=None)

    clean, noisy = trained.axes
    assert clean["coverage"] > noisy["coverage"]
    assert clean["call"]["saved_ms_per_request"] == pytest.approx(100 * noisy["coverage"])
    assert "`llm` saw 250 of 300 requests" in repr(trained)


def test_one_session_is_too_little_to_give_up_on(lab):
    texts, labels = traffic(60)
    said = {"classifier": "llm", "type": "llm", "session": "only"}
    lab.import_(
        {"text": texts, "label": labels, "verdict": labels}
        | {column: [value] * 60 for column, value in said.items()}
    )

    conclusion = lab.train(teacher="llm", encoder=None).conclusion()

    assert conclusion.startswith("Not yet.")
    assert "different sessions" in conclusion
