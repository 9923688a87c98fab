"""Labels keep their meaning in another store, and more labels there improve the estimate."""

import numpy as np
import pandas as pd
import pytest

from routelab import Workbench
from routelab.lab.evidence.imported import ImportedSample, join_samples, reach_of

FIGURES = ["accuracy", "accuracy_low", "accuracy_high"]


def traffic(count=1500):
    rng = np.random.default_rng(0)
    truth = rng.choice(["code", "chat"], count)
    wrong = np.where(truth == "code", "chat", "code")
    rows = pd.DataFrame({"id": [f"r{n}" for n in range(count)]})
    rows["truth"] = np.where(rng.random(count) < 0.8, truth, wrong)  # Some fool both classifiers.
    rows["text"] = [rng.bytes(8).hex() for _ in range(count)]
    rows["timestamp"] = pd.date_range("2026-03-01", periods=count, freq="min", tz="UTC")
    answers = {
        name: np.where(rng.random(count) < right, truth, wrong)
        for name, right in (("llm", 0.9), ("keywords", 0.8))
    }
    return pd.concat(rows.assign(classifier=name, verdict=said) for name, said in answers.items())


def label(lab, rows, count, sheet):
    lab.export_queue(sheet, count)
    filled = pd.read_csv(sheet)
    filled["label"] = filled["text"].map(dict(zip(rows["text"], rows["truth"], strict=True)))
    lab.import_queue(filled)


def figures(lab, **options):
    return lab.compare(**options).frame.set_index("classifier")[FIGURES].sort_index()


def copy_of(lab, folder, kinds=("verdicts", "labels")):
    copy = Workbench(folder / "copy.db")
    for kind in kinds:
        lab.export(kind, folder / f"{kind}.jsonl")
        copy.import_(folder / f"{kind}.jsonl")
    return copy


@pytest.fixture
def rows(lab, tmp_path):
    rows = traffic()
    lab.import_(rows.drop(columns="truth"))
    label(lab, rows, 200, tmp_path / "first.csv")
    return rows


@pytest.mark.slow
def test_the_sample_has_the_same_figures_after_an_export_and_an_import(tmp_path):
    with Workbench.sample(tmp_path / "sample.db") as lab, copy_of(lab, tmp_path) as copy:
        for axis in ("domain", "difficulty"):
            pd.testing.assert_frame_equal(figures(copy, axis=axis), figures(lab, axis=axis))
        compared = lab.compare(axis="domain")
        assert copy.compare(axis="domain").baseline == pytest.approx(compared.baseline)
    # Turns that follow a pin have no verdicts: neither the baseline nor a shadow covers them.
    assert compared.baseline["n"] == compared.frame["n"].max() == 494
    assert any(note.endswith("weighted to represent 1,939.") for note in compared.notes)


@pytest.mark.slow
@pytest.mark.parametrize("is_reordered", [False, True])
def test_more_labels_in_the_new_store_narrow_the_intervals(lab, rows, tmp_path, is_reordered):
    """Stored in the same order, requests have the same random keys, so the samples are related."""
    if is_reordered:
        with Workbench(tmp_path / "copy.db") as copy:
            copy.import_(rows.drop(columns="truth").sample(frac=1, random_state=0))
    with copy_of(lab, tmp_path) as copy:
        found = [figures(copy)]
        pd.testing.assert_frame_equal(found[0], figures(lab))
        for count in (10, 190):
            label(copy, rows, count, tmp_path / f"{count}.csv")
            found.append(figures(copy))
    first, few_more, doubled = (side["accuracy_high"] - side["accuracy_low"] for side in found)
    assert (few_more < 1.03 * first).all()
    assert (doubled < 0.85 * first).all()


@pytest.mark.slow
def test_labels_that_come_without_their_traffic_keep_their_weights(lab, rows, tmp_path):
    with copy_of(lab, tmp_path, ["labels"]) as copy:
        labels = pd.DataFrame(copy.labels())
        copy.import_(rows[rows["id"].isin([*labels["id"], "r0", "r1"])].drop(columns="truth"))
        judged = labels.merge(rows[rows["classifier"] == "llm"], on="id")
        expected = np.average(judged["verdict"] == judged["label"], weights=1 / judged["chance"])
        assert figures(copy).loc["llm", "accuracy"] == pytest.approx(expected)


def test_imported_labels_do_not_represent_traffic_that_came_long_after_them():
    items = pd.DataFrame({"seen_at": np.arange(2000), "text_id": 1})
    drawn = (items["seen_at"] % 10 == 5).to_numpy() & (items["seen_at"] < 1000).to_numpy()
    reach = reach_of(drawn, np.full(2000, 0.1), items)
    assert np.flatnonzero(reach).tolist() == list(range(996))


def test_joined_samples_estimate_a_share_without_bias_and_better_than_the_first_alone():
    rng, count = np.random.default_rng(0), 1000
    is_hard = np.arange(count) < 200
    right = rng.random(count) < np.where(is_hard, 0.4, 0.95)
    first, second = np.where(is_hard, 0.4, 0.05), np.where(is_hard, 0.1, 0.03)
    everything, errors = np.ones(count, dtype=bool), []
    for _ in range(600):
        theirs = rng.random(count) < first
        both = theirs | (rng.random(count) < second)
        given = np.where(theirs, first, np.where(both, second, np.nan))
        joined = join_samples(given, ImportedSample(theirs, everything), everything, is_hard * 1)
        alone = np.average(right[theirs], weights=1 / first[theirs])
        errors.append([alone, np.average(right[both], weights=1 / joined[both])] - right.mean())
    assert abs(np.mean(errors, axis=0)[1]) < 0.005
    assert np.std(errors, axis=0)[1] < 0.9 * np.std(errors, axis=0)[0]
