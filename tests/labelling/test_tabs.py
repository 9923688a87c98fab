"""Several tabs and sheets at once."""

import csv
import random
import subprocess
import sys

import pytest

from routelab import Workbench
from routelab.core import times
from routelab.core.errors import DataError
from routelab.lab.labelling.widget import LabelWidget
from tests.labelling.test_widget import stored
from tests.support import write_rows

PAST_A_RESERVATION = 15 * 24 * 60


@pytest.fixture
def other(lab):
    """The same store, as a second kernel has it."""
    with Workbench(lab.store.name, progress=False) as bench:
        yield bench


def let_holds_expire(monkeypatch, minutes=16):
    now = times.now
    monkeypatch.setattr(times, "now", lambda: now() + minutes * 60_000_000)


def fill_in(sheet, label, rows=None, keys=lambda key: key):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        header, *lines = csv.reader(file)
    with sheet.open("w", encoding="utf-8", newline="") as file:
        filled = [[label, text, axis, keys(key)] for _, text, axis, key in lines[:rows]]
        csv.writer(file).writerows([header, *filled])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_tabs_never_share_an_item_and_undo_only_their_own(lab, other, fill, seed):
    fill(40)
    tabs = {"code": lab.label(5), "chat": other.label(5), "math": lab.label(5)}
    given, choose = {name: [] for name in tabs}, random.Random(seed)
    while shown := {name: card.id for name, tab in tabs.items() if (card := tab.current)}:
        assert len(set(shown.values())) == len(shown)
        name = choose.choice(list(shown))
        if given[name] and choose.random() < 0.25:
            tabs[name].undo()
            given[name].pop()
        else:
            tabs[name].label(name)
            given[name].append(shown[name])
        assert stored(lab) == {id_: name for name, ids in given.items() for id_ in ids}
    assert len(stored(lab)) == 15


def test_two_tabs_finish_a_small_store_between_them(lab, other, fill):
    fill(3)
    first, second = lab.label(5), other.label(5)
    while second.current:
        second.label("chat")
    first.label("code")
    assert (first.current, len(first), len(second)) == (None, 1, 2)
    assert sorted(stored(lab).values()) == ["chat", "chat", "code"]


def test_two_views_of_one_widget_are_two_tabs(lab, fill):
    fill()
    widget = LabelWidget(lab.label(5))

    def send(view, action, item=None, label=None):
        message = {"view": view, "action": action, "item": item, "labels": [label]}
        return widget.reply_to(message).get("state")

    left, right = (send(view, "show")["card"]["item"] for view in ("left", "right"))
    assert left != right
    following = send("left", "label", left, "code")["card"]["item"]
    send("right", "undo", left)
    assert list(stored(lab).values()) == ["code"]

    send("left", "close")
    reopened = send("again", "show")
    assert (reopened["card"]["item"], reopened["done"]) == (following, 1)


def test_a_late_answer_does_not_erase_the_label_of_another(lab, other, fill, monkeypatch):
    fill()
    late = lab.label(5)
    item = late.current.id
    let_holds_expire(monkeypatch)
    other.label(5).label("chat")
    with pytest.raises(DataError, match="Someone else"):
        late.label("code")
    late.undo()
    assert stored(lab) == {item: "chat"}
    assert late.current.id != item


@pytest.mark.parametrize("answer", [lambda queue: queue.label("code"), lambda queue: queue.skip()])
def test_undo_leaves_a_label_that_was_given_since(lab, fill, tmp_path, answer):
    fill()
    queue = lab.label(5)
    item = queue.current.id
    answer(queue)
    lab.import_(write_rows(tmp_path / "fix.jsonl", [{"id": item, "label": "math"}]))
    assert queue.undo() is False
    assert stored(lab) == {item: "math"}


@pytest.mark.slow
def test_a_tab_that_exits_gives_its_item_back(lab, fill):
    fill()
    script = "import sys, routelab; print(routelab.Workbench(sys.argv[1]).label(5).current.id)"
    shown = subprocess.check_output([sys.executable, "-c", script, lab.store.name], text=True)
    assert lab.label(5).current.id == shown.strip()


@pytest.mark.slow
def test_a_forgotten_tab_does_not_take_the_weights_from_later_labels(lab, fill, tmp_path):
    """Once its item is answered too, the weights are those that one tab alone would give."""

    def chances(bench):
        with bench.store.read() as connection:
            return dict(connection.exec_driver_sql("SELECT item_id, chance FROM labels").all())

    fill(200)
    forgotten, busy = lab.label(20), lab.label(20)
    while busy.current:
        busy.label("code")
    before = chances(lab)
    forgotten.label("code")

    with Workbench(tmp_path / "alone.db", progress=False) as alone:
        alone.import_(tmp_path / "verdicts.jsonl")
        queue = alone.label(21)
        while queue.current:
            queue.label("code")
        assert chances(lab) == pytest.approx(chances(alone))
    assert len(before) == 20
    assert all(0 < chance <= chances(lab)[item] for item, chance in before.items())


@pytest.mark.parametrize("keys", [str, lambda key: key.partition("-r")[0]], ids=["new", "released"])
def test_a_sheet_corrects_its_own_labels_and_not_a_tabs(lab, fill, tmp_path, keys, monkeypatch):
    fill()
    lab.export_queue(sheet := tmp_path / "queue.csv", 3)
    let_holds_expire(monkeypatch, PAST_A_RESERVATION)
    queue = lab.label(5)
    item = queue.current.id
    queue.label("code")
    for label in ("chat", "math"):
        fill_in(sheet, label, keys=keys)
        done = lab.import_queue(sheet)
        assert stored(lab)[item] == "code"
        assert sorted(stored(lab).values()) == sorted(["code", label, label])
        assert (done.labels, done.superseded, done.conflicts) == (2, 1, (2,))


def test_a_second_sheet_does_not_erase_the_first(lab, fill, tmp_path, monkeypatch):
    fill()
    for name, rows in (("code", 2), ("chat", 3)):
        lab.export_queue(tmp_path / f"{name}.csv", 3)
        fill_in(tmp_path / f"{name}.csv", name, rows)
        let_holds_expire(monkeypatch, PAST_A_RESERVATION)
    lab.import_queue(tmp_path / "code.csv")
    done = lab.import_queue(tmp_path / "chat.csv")
    assert sorted(stored(lab).values()) == ["chat", "code", "code"]
    assert "lines of the sheet: 2 and 3" in done.notes[-1]


def test_a_tab_does_not_erase_a_sheets_label(lab, fill, tmp_path):
    fill()
    lab.export_queue(sheet := tmp_path / "queue.csv", 3)
    queue = lab.label(5)
    fill_in(sheet, "chat")
    lab.import_queue(sheet)
    while queue.current:
        queue.label("code")
    assert sorted(stored(lab).values()) == ["chat"] * 3 + ["code"] * 5


def test_an_open_tab_passes_over_requests_that_were_forgotten(lab, tmp_path):
    rows = [
        {"text": f"prompt {at}", "session": f"s{at % 2}", "classifier": "c", "verdict": "code"}
        for at in range(20)
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    queue = lab.label(8)
    gone = int(queue.current.text[-1]) % 2
    lab.forget(session=f"s{gone}")
    assert all(card.text for card in queue.cards())
    while card := queue.current:
        assert int(card.text[-1]) % 2 != gone
        queue.label("code")
    assert queue.done == 8
