"""The explorer's kernel side, through the messages that a browser sends."""

import json

import numpy as np
import pandas as pd
import pytest

from routelab import DataError, Workbench
from routelab.core.locations import REPORT_VARIABLE
from tests.explore.conftest import LABELS, traffic

REMINDER = "<system-reminder>Be careful.</system-reminder>\n"


class Tab:
    """Keeps the state as the browser does."""

    def __init__(self, explorer, name="one"):
        self.widget, self.name, self.state = explorer._widget, name, {}
        self.ask()

    def ask(self, **message):
        reply = self.widget.reply_to(message | {"view": self.name})
        self.state |= json.loads(json.dumps(reply.get("state", {}), allow_nan=False))
        self.error, self.reloaded = reply.get("error"), reply.get("is_stale")
        if self.reloaded:
            self.widget.reply_to({"view": "another, which reloads"})
            self.state |= self.widget.reply_to({"view": self.name})["state"]
        return self.state

    def correct(self, *labels, **more):
        return self.ask(action="correct", item=self.state["card"]["item"], labels=labels, **more)


def assert_figures_are_those_of_compare(lab, tab):
    figures, result = tab.state["figures"], lab.compare()
    accuracy = result.frame.set_index("classifier")[
        ["accuracy", "accuracy_low", "accuracy_high", "n"]
    ]
    for row in figures["classifiers"]:
        assert [*row["accuracy"], row["n"]] == pytest.approx(
            accuracy.loc[row["classifier"]].tolist()
        )
    cells = result.confusions(figures["classifier"])[["label", "verdict", "count"]]
    assert sorted(map(list, figures["confusion"]["cells"])) == sorted(cells.to_numpy().tolist())


def test_every_figure_counts_what_a_click_on_it_lists(lab, rows):
    tab = Tab(lab.explore(classifier="llm", timezone="Europe/Berlin"))
    figures, llm = tab.state["figures"], {"classifier": "llm"}
    clicks = [
        *((llm | {"label": a, "verdict": b}, n) for a, b, n in figures["confusion"]["cells"]),
        *((llm | {"confidence": bin_["range"]}, bin_["count"]) for bin_ in figures["bins"]),
        *(({"night": night["night"]}, night["count"]) for night in figures["nights"]),
        *((entry["selection"], entry["count"]) for entry in figures["lists"]),
        *(
            ({"classifier": row["classifier"], "wrong": True}, row["wrong"])
            for row in figures["classifiers"]
        ),
    ]
    assert len(clicks) > 30
    for conditions, count in clicks:
        assert tab.ask(conditions=conditions)["matching"] == count, conditions
    assert len(eval(tab.state["code"], {"lab": lab})) == count
    reliability = lab.calibration("llm").reliability
    assert [bin_["accuracy"] for bin_ in figures["bins"]] == pytest.approx(
        reliability["accuracy"].tolist()
    )


def test_a_correction_moves_one_request_and_undo_brings_it_back(lab, rows):
    cell = {"classifier": "llm", "label": "code", "verdict": "chat"}
    explorer, before = lab.explore(**cell), lab.compare().confusion("llm")
    tab = Tab(explorer)
    corrected, count = tab.state["card"]["id"], before.loc["code", "chat"]
    state = tab.correct("chat")
    assert not tab.reloaded and state["status"] == "Saved: code → chat."
    assert (state["matching"], state["listed"]) == (count - 1, count)
    assert state["card"]["id"] == corrected and not state["rows"][0]["matches"]
    assert corrected not in set(explorer.items()["id"])
    change = (lab.compare().confusion("llm") - before).stack()
    assert change[change != 0].to_dict() == {("code", "chat"): -1, ("chat", "chat"): 1}
    tab.ask(position=1)
    assert tab.ask(action="undo")["card"]["id"] == corrected
    assert lab.compare().confusion("llm").equals(before)
    assert_figures_are_those_of_compare(lab, tab)


@pytest.mark.slow
@pytest.mark.parametrize("trained", [False, True])
def test_the_figures_stay_those_of_compare_through_any_changes(lab, trained):
    frame = traffic(60)
    frame["in_sample"] = trained & (frame["classifier"] == "small") & (frame.index % 14 == 13)
    lab.import_(frame, axis="domain")
    queue = lab.label(6)
    for _ in range(4):
        queue.label("code")
    tab, rng, reloads = Tab(lab.explore()), np.random.default_rng(0), []
    for step in range(16):
        tab.ask(position=int(rng.integers(60)))
        if step % 4 == 3:
            tab.ask(action="undo")
        else:
            tab.correct(LABELS[rng.integers(3)] if step != 6 else "other", is_new=True)
        assert tab.error is None
        reloads.append(tab.reloaded)
        assert_figures_are_those_of_compare(lab, tab)
    assert any(reloads) and not all(reloads)
    for change in (lambda: queue.label("math"), lambda: lab.rename_label("math", "code")):
        change()
        tab.ask()
        assert_figures_are_those_of_compare(lab, tab)


def test_two_explorers_see_each_other_and_undo_spares_a_later_label(lab, rows):
    with Workbench(lab.store.path) as other:
        first, second = Tab(lab.explore(ids="r1")), Tab(other.explore(ids="r1"))
        first.correct("math")
        assert second.ask()["card"]["label"] == "math"
        second.correct("chat")
        state = first.ask(action="undo")
        assert (state["card"]["label"], state["status"]) == (
            "chat",
            "Undone, but a later label stays.",
        )
        assert_figures_are_those_of_compare(lab, first)


def test_a_confirmed_label_is_no_longer_a_likely_error(lab, rows):
    tab = Tab(lab.explore(likely_label_errors=True))
    count = tab.state["matching"]
    state = tab.correct(tab.state["card"]["label"])
    assert state["matching"] == len(lab.items(likely_label_errors=True)) == count - 1


@pytest.mark.slow
def test_settling_a_tie_or_labelling_the_last_request_changes_the_sample(lab):
    lab.import_(traffic(7))
    for labeller, label in (("ann", "code"), ("bob", "math")):
        lab.import_([{"id": "r0", "label": label}], labeller=labeller)
    tab = Tab(lab.explore())
    for id_, counted in (("r0", 6), ("r6", 7)):
        tab.ask(conditions={"ids": [id_]})
        assert tab.correct("code")["figures"]["labels"] == counted
        assert_figures_are_those_of_compare(lab, tab)


def test_a_mistyped_label_is_refused_and_a_set_is_saved_whole(lab, rows):
    tab = Tab(lab.explore(ids="r1"))
    assert tab.correct("cod")["card"]["label"] == "code" and tab.error.startswith("Not saved.")
    lab.import_([{"id": "r1", "label": '["a", "b"]'}], axis="tags")
    tags = Tab(lab.explore(axis="tags", ids="r1"))
    assert tags.state["card"]["labels"] == ["a", "b"]
    assert tags.correct("b")["card"]["label"] == '["b"]'


def test_a_card_shows_the_text_that_each_classifier_was_given(lab):
    request, given = "Fix my loop. " + "x " * 40 + "Please hurry.", {}
    lab.import_([{"id": "a", "text": REMINDER + request, "system": "Be brief.", "label": "code"}])
    keywords = {"keywords": {"code": ["loop"]}}
    classifiers = [
        {"name": "short", "type": "heuristic", "config": keywords | {"max_input_chars": 26}},
        {"name": "whole", "type": "heuristic", "config": keywords},
    ]
    lab.run({"classifiers": classifiers})
    lab.import_([{"id": "a", "classifier": "logged", "verdict": "chat", "rationale": "Friendly."}])
    tab = Tab(lab.explore())
    assert "careful" not in json.dumps(tab.state)
    card = tab.ask(whole=True)["card"]
    given = {said["classifier"]: said for said in card["verdicts"]}
    assert card["text"] == request
    assert [text for _, _, text in card["wrapping"]] == ["Be brief.", REMINDER + request]
    assert given["short"]["text_read"] == "Fix my loop. …Please hurry."
    assert given["whole"]["read"] == "Read the whole request."
    logged = given["logged"]
    assert (logged["read"], logged["rationale"], logged["right"]) == (None, "Friendly.", False)


def test_withheld_and_forgotten_text_never_reaches_the_browser(lab):
    lab.import_(traffic(20).assign(rationale="It says Request.", system="Request rules"))
    with Workbench(lab.store.path, include_text=False) as private:
        tab = Tab(private.explore())
        assert "Request" not in json.dumps(tab.ask(whole=True))
        tab.ask(conditions={"search": "Request"})
        assert "withheld" in tab.error
    tab = Tab(lab.explore(search="Request 19"))
    lab.forget(session="s4")
    state = tab.ask(whole=True)
    assert state["matching"] == 0 and "Request" not in json.dumps([state["rows"], state["card"]])


def test_new_verdicts_wait_for_a_reload(lab, rows):
    tab = Tab(lab.explore())
    lab.import_([{"id": "new", "text": "New", "classifier": "llm", "verdict": "code"}])
    assert tab.ask()["has_new_verdicts"] and tab.state["matching"] == 240
    assert tab.ask(action="reload")["listed"] == 241 and not tab.state["has_new_verdicts"]


def test_a_report_gets_tables_and_a_notebook_file_no_prompt(lab, rows, monkeypatch):
    assert "Request " not in json.dumps(lab.explore()._repr_mimebundle_())
    monkeypatch.setenv(REPORT_VARIABLE, "with-text")
    bundle = lab.explore(wrong=True)._repr_mimebundle_()
    assert bundle.keys() == {"text/plain", "text/html"}
    assert f"10 of {len(lab.items(wrong=True))} requests" in bundle["text/html"]


def test_a_store_with_nothing_but_prompts_can_be_searched_and_labelled(lab):
    lab.import_(pd.DataFrame({"text": ["Fix my loop", "Name my cat"]}))
    tab = Tab(lab.explore(search="cat"))
    assert tab.correct("pets", is_new=True)["card"]["label"] == "pets"
    assert tab.ask(conditions={"label": "pets"})["matching"] == 1
    with pytest.raises(DataError, match='no label "code"'):
        lab.explore(label="code")


@pytest.mark.slow
def test_a_tie_shows_its_votes_and_a_correction_settles_it(lab):
    lab.import_(traffic(30).drop(columns="label"))
    for labeller, label in (("ana", "code"), ("ben", "chat")):
        lab.import_([{"id": "r1", "label": label}], labeller=labeller)
    tab = Tab(lab.explore(ids="r1"))
    assert tab.state["card"]["tie"] == "ana: code, ben: chat"

    card = tab.correct("code")["card"]

    assert (card["label"], card["tie"]) == ("code", None)
    assert_figures_are_those_of_compare(lab, tab)
