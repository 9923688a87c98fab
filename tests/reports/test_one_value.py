"""One quantity has one value, in the headline, the tables and the figures."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

from routelab.core.locations import ZONE_VARIABLE
from routelab.lab.reports.notebooks import Section
from routelab.lab.reports.opening import report_opening
from routelab.lab.results.examples import frame_html
from routelab.lab.results.figures import why_empty
from tests.classifiers.fakes import labelled_prompts
from tests.nightly.simulated import World, day
from tests.support import write_rows


def test_a_pairs_agreement_in_an_outage_is_the_same_in_watch_and_compare(lab, tmp_path):
    World(nights=2, requests=80, classifiers=2, change={"failures": 0.4}, changed=range(1, 2)).into(
        lab, tmp_path
    )
    watched = lab.watch(day(1)).frame.query("kind == 'agreement'")["value"].tolist()
    assert watched == pytest.approx(lab.compare(since=day(1)).pairs["agreement"].tolist())


def test_the_learning_curve_measures_labels_and_ends_at_the_headline(lab, tmp_path):
    """The teacher is wrong on a third, so agreement with it stays far below accuracy."""
    rows, other = labelled_prompts(300), {"code": "chat", "chat": "code"}
    for number, row in enumerate(rows):
        verdict = row["label"] if number % 3 else other[row["label"]]
        row |= {
            "classifier": "llm",
            "verdict": verdict,
            "label": row["label"] if number < 100 else None,
        }
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    trained = lab.train(teacher="llm", encoder=None)
    *_, before, last = trained.learning_curve().to_dict("records")
    assert (last["matched"], last["n"], last["rows"]) == tuple(
        trained[key] for key in ("accuracy", "n", "n_fit")
    )
    assert before["n"] <= 25
    assert before["rows"] < last["rows"]


def test_a_period_is_not_called_the_store_and_is_dated_in_the_reports_zone(
    lab, tmp_path, monkeypatch
):
    moments = ["2026-03-01T12:00Z", "2026-03-01T23:30Z", "2026-03-02T12:00Z"]
    judged = {"label": "code", "verdict": "code", "classifier": "a"}
    lab.import_(
        write_rows(
            tmp_path / "rows.jsonl", [judged | {"text": at, "timestamp": at} for at in moments]
        )
    )
    monkeypatch.setenv(ZONE_VARIABLE, "Europe/Berlin")
    since = "2026-03-01T23:00Z"
    assert lab.overview().conclusion().startswith("The store holds 3 requests")
    assert (
        lab.overview(since=since)
        .conclusion()
        .startswith("This period has 2 requests on 2026-03-02,")
    )
    hours = lab.compare(since=since).slices("time")["slice"].tolist()
    assert hours == ["2026-03-02 00:00", "2026-03-02 13:00"]
    assert "2026-03-02 00:30:00 CET" in frame_html(lab.verdicts()[["timestamp"]])


def test_the_audits_chart_says_unknown_where_its_table_does_and_is_not_drawn_empty(lab, tmp_path):
    judged = {"classifier": "imported", "verdict": "code"}
    lab.import_(write_rows(tmp_path / "a.jsonl", [judged | {"text": "sort this list"}]))
    assert "None of the 1 prompt" in why_empty(lab.audit().plot(Figure().add_subplot()).figure)
    lab.import_(
        write_rows(tmp_path / "b.jsonl", [judged | {"id": "again", "text": "Sort this list!"}])
    )
    audit = lab.audit()
    ax = audit.plot(Figure().add_subplot())
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert ax.texts[names.index("question cut off")].get_text() == "unknown"
    assert audit.frame["question_cut_off"].isna().all()


def test_a_frame_shows_a_dash_for_what_is_unknown_and_keeps_its_digits():
    frame = pd.DataFrame({"name": ["NaN", None], "cost": [1234.5678, None], "count": [1, 2]})
    cells = [row.split("</td>")[0] for row in frame_html(frame).split("<td>")[1:]]
    assert cells == ["NaN", "1,234.5678", "1", "–", "–", "2"]


@pytest.mark.slow
def test_a_model_is_set_against_the_call_on_the_requests_that_the_call_saw(lab, tmp_path):
    """The call saw only requests whose labels have nothing to do with their words."""
    rows = labelled_prompts(300)
    for number, row in enumerate(rows[:100]):
        label = ("code", "chat")[number // 3 % 2]
        row |= {"label": label, "classifier": "llm", "verdict": label}
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    trained = lab.train(teacher="llm", encoder=None)
    on_shared = trained["call"]["model_accuracy"]
    assert on_shared < trained["accuracy"] - 0.1
    assert f"it is right on {on_shared:.1%}, against 100.0% for `llm`" in trained.conclusion()


def test_the_first_screen_shows_the_accuracy_that_the_recommendation_changes():
    by_axis = {
        "domain": {"n": 645, "before": 0.849, "after": 0.849, "gain": 0.0},
        "difficulty": {"n": 645, "before": 0.728, "after": 0.798, "gain": 0.07},
    }
    finding = {"conclusion": "Change it.", "change": "a diff", "bill": {"accuracy": by_axis}}
    finding |= {side: {"accuracy": 0.849} for side in ("before", "after")}
    opening = report_opening([Section("f", "recommend", None, "", "T", [], finding)])
    assert all(text in opening for text in ("79.8%", "from 72.8%", "difficulty"))
    assert "84.9%" not in opening
