"""Tables of examples, as a notebook and a terminal show them."""

import pickle

import pandas as pd
import pytest

from tests.explore.conftest import traffic

WRAPPING = "<system-reminder>" + "Boilerplate. " * 20 + "</system-reminder>"
REQUEST = "A request that goes on for far longer than the fifty characters that pandas shows"


@pytest.fixture
def wrapped(lab):
    lab.import_(traffic(90, text=lambda number: f"{WRAPPING}{REQUEST} {number}"))


def test_each_table_gives_its_total_the_whole_request_and_an_id_to_correct(lab, wrapped):
    disagreements = len(lab.items(disagree=True))
    tables = {
        "3 of 180 verdicts": lab.verdicts(limit=3),
        "3 of 60 labels": lab.labels(limit=3),
        "3 of 90 requests": lab.items(limit=10).head(3)[["id", "text"]],
        f"3 of {disagreements} requests": lab.compare().disagreements.head(3),
    }
    for caption, table in tables.items():
        for shown in (table._repr_html_(), repr(pickle.loads(pickle.dumps(table)))):
            assert caption in shown and shown.count(REQUEST) == 3 and "Boilerplate" not in shown
        assert lab.set_label(table["id"].iloc[0], "math").label == "math"
    assert lab.verdicts()["text"][0].startswith(WRAPPING)
    assert "180 verdicts (the first 25 are shown)" in repr(lab.verdicts())


def test_a_summary_of_a_table_is_shown_as_pandas_shows_it(lab, wrapped):
    table = lab.items()
    for summary in (table.groupby("label").count(), table.describe(include="all")):
        assert repr(summary) == repr(pd.DataFrame(summary))


def test_hostile_text_stays_text_and_a_long_one_keeps_its_end(lab):
    text = "<script>alert(1)</script> \x1b[2J \u202e" + "word " * 40_000 + "The question?"
    lab.import_([{"id": "<i>", "text": text, "classifier": "<b>", "verdict": "<u>"}])
    html, plain = lab.items()._repr_html_(), repr(lab.items())
    assert (
        not any(tag in html for tag in ("<script", "<i>", "<b>", "<u>"))
        and "mathjax_ignore" in html
    )
    for shown in (html, plain):
        assert (
            "The question?" in shown and len(shown) < 15_000 and not {"\x1b", "\u202e"} & set(shown)
        )


def test_an_id_that_two_sources_share_comes_with_its_source(lab):
    for source in ("east", "west"):
        lab.import_([{"id": "1", "text": f"From the {source}", "label": "chat"}], source=source)
    row = lab.items(search="west").iloc[0]
    lab.set_label(row["id"], "code", id_source=row["id_source"], new_label=True)
    assert lab.items(label="code")["text"].tolist() == ["From the west"]
    assert len(lab.items(ids="1")) == 2
