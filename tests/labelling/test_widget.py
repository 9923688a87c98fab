"""The queue and the kernel's half of the widget."""

import pytest

from routelab import Workbench
from routelab.core.errors import DataError, StoreError
from routelab.lab.labelling.widget import LabelWidget


def stored(lab):
    return lab.labels().set_index("id")["label"].to_dict()


def test_a_notebook_shows_the_widget_and_keeps_no_prompt(lab, fill):
    fill()
    queue = lab.label(5)
    data, _ = queue._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in data
    assert "prompt number" not in f"{data}{queue._widget.get_state()}"


def test_a_card_holds_no_verdict(lab, fill):
    fill()
    state = LabelWidget(lab.label(5)).reply_to({"action": "show"})["state"]
    assert state["card"].keys() == {"item", "text", "cut"} and "second" not in str(state)


@pytest.mark.parametrize("action", ["label", "skip"])
def test_a_message_about_another_item_does_nothing(lab, fill, action):
    fill()
    queue = lab.label(5)
    widget, first = LabelWidget(queue), queue.current
    message = {"action": action, "item": first.item, "labels": ["code"]}
    assert "error" not in widget.reply_to(message)
    assert "moved on" in widget.reply_to(message)["error"] and queue.done == 1
    undo = {"action": "undo", "item": first.item}
    assert widget.reply_to(undo)["state"]["card"]["item"] == first.item
    assert "error" in widget.reply_to(undo) and stored(lab) == {}


def test_a_failed_save_is_told_and_the_item_stays(lab, fill, monkeypatch):
    def locked():
        raise StoreError("The store is locked.")

    fill()
    queue = lab.label(5)
    monkeypatch.setattr(lab.store, "write", locked)
    item = queue.current.item
    reply = LabelWidget(queue).reply_to({"action": "label", "item": item, "labels": ["new"]})
    assert reply["error"] == "Not saved. The store is locked."
    assert reply["state"]["card"]["item"] == item and "new" not in queue.choices


def test_a_round_ends_and_the_next_goes_on_from_there(lab, fill):
    fill(3)
    queue, ids = lab.label(2), []
    for name in (" CODE ", "brand  new"):
        ids.append(queue.current.id)
        queue.label(name)
    assert LabelWidget(queue).reply_to({"action": "show"})["state"]["card"] is None
    with pytest.raises(DataError, match="finished"):
        queue.skip()
    assert stored(lab) == dict(zip(ids, ["code", "brand new"], strict=True))
    following = lab.label(2)
    assert (len(following), following.earlier) == (1, 2) and "brand new" in following.choices


@pytest.mark.parametrize("value", [" ", "x" * 5000, [], ["code", "chat"]])
def test_an_impossible_label_is_refused(lab, fill, value):
    fill()
    with pytest.raises(DataError, match="label"):
        lab.label(1).label(value)


def test_a_set_axis_takes_any_number(lab, fill):
    fill(axis="tags")
    queue = lab.label(2)
    queue.label(["Math", "code", "math"])
    queue.label([])
    assert sorted(stored(lab).values()) == ['["code", "math"]', "[]"]


def test_a_workbench_that_withholds_text_does_not_label(lab, fill, tmp_path):
    fill()
    with (
        Workbench(lab.store.name, include_text=False) as closed,
        pytest.raises(DataError, match="include_text"),
    ):
        closed.export_queue(tmp_path / "queue.csv")
