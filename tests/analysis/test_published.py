"""The figures that the authors of the shared recordings published."""

import pandas as pd
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from tests.analysis.verdict_rows import by_name


def test_clinc(lab, shared):
    lab.import_(path := shared / "data/clinc150-jev-vs-llms/verdicts.jsonl")
    result, rows = lab.compare(), pd.read_json(path, lines=True)
    compared, calibrated = by_name(result), by_name(lab.calibration())
    published = {
        "jev": (0.870, 0.7341, 0.077, 424.5),
        "gpt-5.4-nano": (0.795, 0.8161, 0.051, 883.5),
        "gpt-5.6-terra": (0.915, 0.6697, 0.064, 1198),
    }
    right = {}
    for name, figures in published.items():
        row, own = compared[name] | calibrated[name], rows[rows["classifier"] == name]
        found = [row[it] for it in ("accuracy", "auroc", "ece", "latency_ms_p50")]
        assert found == pytest.approx(figures, abs=5e-4)
        assert row["macro_f1"] == pytest.approx(
            f1_score(own["label"], own["verdict"], average="macro")
        )
        table = result.per_label[result.per_label["classifier"] == name]
        precision, recall, *_ = precision_recall_fscore_support(
            own["label"], own["verdict"], labels=table["label"], zero_division=float("nan")
        )
        assert table["precision"].tolist() == pytest.approx(precision, nan_ok=True)
        assert table["recall"].tolist() == pytest.approx(recall, nan_ok=True)
        right[name] = (own["label"] == own["verdict"]).to_numpy()
    raw = [
        mcnemar(pd.crosstab(right[a], right[b])).pvalue
        for a, b in result.pairs[["a", "b"]].to_numpy()
    ]
    assert result.pairs["p_value"].tolist() == pytest.approx(multipletests(raw, method="holm")[1])
    assert "`gpt-5.6-terra` is better than `jev` by 4.5 points" in result.conclusion()
    assert "4.5 (1.3 to 7.6)" in repr(result)


def test_support_tickets(lab, shared):
    lab.import_(shared / "data/support-tickets-jev/verdicts.jsonl")
    published = {
        "queue": (0.8900, 0.0820, 0.6973, 0.1564),
        "angry": (0.9167, 0.0791, 0.2751, 0.1528),
        "priority": (0.4467, 0.3254, 1.3307, 0.7360),
    }
    for axis, figures in published.items():
        (row,) = by_name(lab.calibration(axis=axis, bins=15)).values()
        assert [row[it] for it in ("accuracy", "ece", "nll", "brier")] == pytest.approx(
            figures, abs=1e-4
        )
        assert (row["n"], row["source"]) == (300, "top probability")
        assert lab.compare(axis=axis).frame["accuracy"].item() == pytest.approx(
            figures[0], abs=1e-4
        )


def test_model_tiers(lab, shared):
    lab.import_(shared / "data/model-tier-routing/verdicts.jsonl")
    for axis, hits in (("tier", [17, 9, 5]), ("effort", [19, 7, 7])):
        assert (lab.compare(axis=axis).frame["accuracy"] * 20).round().tolist() == hits
    assert "nothing to calibrate" in lab.calibration(axis="effort").conclusion()
