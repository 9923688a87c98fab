import numpy as np
import pytest

from routelab.core.errors import DataError
from routelab.lab.evidence.arguments import window
from routelab.store import queries
from tests.analysis.verdict_rows import by_name, rows_of, store_rows
from tests.support import cli, write_config

FAILED = {"outcome": "failed"}


def escape(name):
    return {"outcome": "escaped", "verdict": name}


def test_a_failed_call_counts_against_its_classifier(lab):
    store_rows(lab, rows_of("xxyy", a=["x", FAILED, "y", FAILED], b=["x", FAILED, "y", "y"]))
    result = lab.compare(["a", "b"])
    row, pair = by_name(result)["a"], result.pairs.iloc[0]
    assert (row["n"], row["accuracy"], row["failed"], row["accuracy_when_answered"]) == (
        4,
        0.5,
        2,
        1,
    )
    assert row["macro_f1"] == pytest.approx(2 / 3)
    assert (pair["difference"], pair["agreement"]) == (-0.25, 0.5)
    assert result.confusion("a")["(no answer)"].tolist() == [1, 1]
    assert "too close to call: about" in result.conclusion()


def test_a_lucky_gated_classifier_does_not_lead_and_pairs_use_shared_items(lab):
    store_rows(lab, rows_of("x" * 20, rules=["x"] * 2 + [None] * 18, llm=["x"] * 18 + ["y"] * 2))
    result = lab.compare()
    assert result.pairs[["n", "difference"]].to_numpy().tolist() == [[2, 0]]
    assert result.conclusion().startswith(
        "There is no clear winner on `domain`. `llm` is right on 90.0%"
    )
    assert any("`rules` saw 2 of 20" in note for note in result.notes)


def test_without_labels_there_is_only_agreement(lab):
    store_rows(lab, rows_of([None] * 4, a="xxyy", b="xxyx"))
    found = cli("compare", "--store", lab.store.path, "--json").json
    assert (found["pairs"][0]["agreement"], found["pairs"][0]["difference"]) == (0.75, None)
    assert found["classifiers"][0]["accuracy"] is None
    assert "only agreement, not accuracy" in found["conclusion"]


@pytest.mark.parametrize("column", ["session", "text"])
def test_repeats_are_not_independent_evidence(lab, column):
    wrong = ["y"] * 40 + ["x"] * 160
    store_rows(lab, rows_of("x" * 200, lambda it: {column: f"s{it // 40}"}, a="x" * 200, b=wrong))
    result = lab.compare()
    assert result.pairs["p_value"].item() > 0.5
    assert any("as few as 5 independent" in note for note in result.notes)


def test_windows_versions_and_slices(lab):
    def day(index):
        return {"timestamp": f"2026-09-0{1 + index // 2}T00:00:00Z"}

    for version, said in (("aaa111", "yyyy"), ("bbb222", [None, None, "x", "x"])):
        answers = [it and {"verdict": it, "version": version} for it in said]
        store_rows(lab, rows_of("xxxx", day, a=answers))
    assert by_name(lab.compare())["a"]["accuracy"] == 0.5
    assert by_name(lab.compare(since="2026-09-02"))["a"]["accuracy"] == 1
    assert by_name(lab.compare(until="2026-09-02"))["a"]["accuracy"] == 0
    pair = lab.compare(["a@bbb", "a@aaa"]).pairs.iloc[0]
    assert (pair["n"], pair["difference"]) == (2, 1)
    for by in ("version", "time"):
        assert lab.compare().slices(by)["accuracy"].tolist() == [0, 1]
    with pytest.raises(DataError, match="does not name one version"):
        lab.compare("a@ccc")
    with pytest.raises(DataError, match="in that time window"):
        lab.compare("a@bbb", until="2026-09-02")
    with lab.store.read() as connection:
        assert queries.axes_worth_reporting(connection) == ["domain"]
        assert queries.axes_worth_reporting(connection, window("2026-09-03", None)) == []


def test_verdicts_on_training_texts_are_left_out(lab):
    trained = {"verdict": "x", "in_sample": True}
    store_rows(lab, rows_of("xxx", a=[trained, "x", "y"], b=[trained] * 3))
    result = lab.compare()
    assert {name: (it["n"], it["accuracy"]) for name, it in by_name(result).items()} == {
        "a": (2, 0.5)
    }
    assert result.notes[0].startswith("Left out: 1 verdict of `a`")


def test_escape_names_are_one_label(lab):
    answers = {"a": ["x", escape("none")], "b": ["x", "Other"], "c": ["x", escape("unmatched")]}
    store_rows(lab, rows_of(["x", "other"], **answers))
    result = lab.compare()
    assert set(result.frame["accuracy"]) == set(result.pairs["agreement"]) == {1}


def test_labels_that_tell_none_from_other_keep_both(lab):
    store_rows(lab, rows_of(["none", "other"], a=["other", "other"]))
    assert by_name(lab.compare())["a"]["accuracy"] == 0.5


def test_accuracy_does_not_depend_on_who_else_is_compared(lab):
    store_rows(lab, rows_of(["chat", "other"], a=[escape("chat")] * 2, b=["chat", "x"]))
    assert by_name(lab.compare("a"))["a"] == by_name(lab.compare())["a"]
    assert by_name(lab.compare("a"))["a"]["accuracy"] == 0.5


def test_not_x_is_right_for_any_other_label(lab):
    store_rows(lab, rows_of(["hot", "hot", "cold", "mild"], a=["hot"] + ["not hot"] * 3))
    result = lab.compare()
    assert by_name(result)["a"]["accuracy"] == 0.75
    assert by_name(result)["a"]["macro_f1"] == pytest.approx((2 / 3 + 1 + 1) / 3)
    assert set(result.per_label["label"]) == {"hot", "cold", "mild"}


def test_a_set_is_right_only_as_a_whole(lab):
    labels = [["tools", "vision"], ["tools"], []]
    said = [["Vision", "tools"], ["tools", "vision"], []]
    store_rows(lab, rows_of(labels, lambda _: {"axis": "capabilities"}, a=said))
    assert by_name(lab.compare())["a"]["accuracy"] == pytest.approx(2 / 3)


def test_a_merge_reaches_verdicts_and_their_probabilities(lab):
    said = {"verdict": "bug", "probabilities": {"bug": 0.5, "code": 0.3, "chat": 0.2}}
    store_rows(lab, rows_of(["code", "chat"], a=[said, said]))
    assert by_name(lab.compare())["a"]["accuracy"] == 0
    lab.rename_label("bug", "code")
    lab.rename_label("code", "software")
    row = by_name(lab.calibration())["a"]
    # The confidence is what a threshold would act on, and a router knows of no merge.
    assert (row["accuracy"], row["mean_confidence"]) == pytest.approx((0.5, 0.5))
    assert row["nll"] == pytest.approx(-np.log([0.8, 0.2]).mean())
    assert row["brier"] == pytest.approx((0.08 + 1.28) / 2)
    assert list(lab.compare().confusion().columns) == ["chat", "software"]


def test_a_constant_confidence_carries_no_information(lab):
    said = [{"verdict": it, "confidence": 1.0} for it in "xxy"]
    store_rows(lab, rows_of("xxxx", a=[*said, FAILED], b="xxxx"))
    result = lab.calibration()
    assert "`a` always reports 1, so its confidence carries no information" in result.conclusion()
    assert by_name(result)["a"]["n"] == 3
    assert by_name(result)["a"]["auroc"] is None
    assert "No labelled verdict of `b` has a confidence." in result.notes


class TestSampledVerdicts:
    """The rule always says "code", which is right only on the first day."""

    @pytest.fixture
    def config(self, tmp_path):
        rule = {"name": "rule", "type": "heuristic", "config": {"keywords": {"code": ["text"]}}}
        return write_config(tmp_path, {"classifiers": [rule]})

    @staticmethod
    def add_day(lab, day, size, label, **more):
        item = {"label": label, "timestamp": f"2026-09-0{day}T12:00:00Z", **more}
        names = [f"{day} {label} {it}" for it in range(size)]
        store_rows(lab, [item | {"id": it, "text": f"text {it}"} for it in names])

    def test_a_sample_speaks_for_what_the_gate_kept_away(self, lab, config):
        self.add_day(lab, 1, 100, "code", classifier="rule", verdict="code", type="heuristic")
        self.add_day(lab, 2, 300, "chat")
        lab.run(config, sample=30, since="2026-09-02")
        row = by_name(lab.compare())["rule"]
        assert (row["n"], row["accuracy"]) == (130, pytest.approx(0.25, abs=0.02))

    def test_each_night_is_weighted_by_its_own_rate(self, lab, config):
        for day, size, label in ((1, 900, "code"), (2, 100, "chat")):
            self.add_day(lab, day, size, label)
            lab.run(config, sample=40, since=f"2026-09-0{day}")
        assert by_name(lab.compare())["rule"]["accuracy"] == pytest.approx(0.9, abs=0.01)

    def test_a_sample_does_not_speak_for_later_traffic(self, lab, config):
        self.add_day(lab, 1, 300, "code")
        lab.run(config, sample=100)
        self.add_day(lab, 2, 700, "chat")
        assert lab.compare().evidence.classifiers["rule"].weight.sum() == pytest.approx(300, abs=15)
        lab.run(config, sample=50)
        assert by_name(lab.compare())["rule"]["accuracy"] == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(
    ("stated", "copies", "expected"),
    [
        (
            0.9,
            80,
            "take the confidence of `a` at face value: when it says 70%, it is right about 70%",
        ),
        (0.9, 2, "looks right so far, but with 40 labels it could still be off"),
        (1.0, 80, "`a` is overconfident: it says 75.0% on average, and is right 70.0% of the time"),
        (0.7, 80, "`a` is underconfident: it says 60.0% on average"),
    ],
)
def test_the_conclusion_of_a_calibration_gives_the_direction(lab, stated, copies, expected):
    # It is right 9 times in 10 when it says `stated`, and half the time when it says 50%.
    said = [{"verdict": verdict, "confidence": stated} for verdict in "x" * 9 + "y"]
    said += [{"verdict": verdict, "confidence": 0.5} for verdict in "xy" * 5]
    store_rows(lab, rows_of("x" * 20 * copies, a=said * copies))
    assert expected in lab.calibration().conclusion()


def test_the_winner_is_named_whichever_is_listed_first(lab):
    store_rows(lab, rows_of("xy" * 30, good="xy" * 30, poor="x" * 60))
    for names in (["good", "poor"], ["poor", "good"]):
        conclusion = lab.compare(names).conclusion()
        assert conclusion.startswith("`good` is the most accurate on `domain`")
        assert "`good` is better than `poor` by 50.0 points." in conclusion
