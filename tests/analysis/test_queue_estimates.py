import numpy as np
import pandas as pd
import pytest

from routelab import Workbench
from routelab.evaluation.queue import random_keys
from tests.analysis.traffic import Traffic, estimates, synthetic, true_figures
from tests.benchmarks import queue_sampling


@pytest.fixture
def traffic(lab):
    made = Traffic(lab, synthetic(0.15, 0.05, 3, size=5000), np.random.default_rng(0), 1000)
    made.add(400)
    return made


def chances(traffic):
    evidence = traffic.evidence()
    drawn = ~np.isnan(evidence.chance)
    return dict(zip(evidence.item_ids[drawn].tolist(), evidence.chance[drawn], strict=True))


def answer(traffic, queue, count):
    for _ in range(count):
        queue.label(traffic.name_of(queue.current.item))


@pytest.mark.slow
@pytest.mark.parametrize(("classifiers", "gap"), [(2, 0.0), (3, 0.11)])
def test_a_third_of_the_labels_pin_the_difference(lab, classifiers, gap):
    population = synthetic(0.15, gap, classifiers)
    *_, queue, uniform, _ = queue_sampling.beside_uniform(lab, population, 150, items=3000)
    bias, unsure, held, error, width = queue
    assert (np.abs(bias) < 3.5 * unsure).all()
    assert held.min() >= 0.92
    assert error[2] < uniform[3][2]
    assert width[2] < uniform[4][2]


@pytest.mark.slow
def test_a_handful_of_disagreements_does_not_pass_for_all_traffic(lab):
    queue = queue_sampling.beside_uniform(lab, synthetic(0.05, 0.04), 150, labels=5, items=1000)[2]
    assert queue[2].min() >= 0.95


def test_a_chance_is_the_lot_below_which_the_item_would_have_been_labelled(traffic):
    traffic.work(60, stop=30)
    traffic.add(300)
    traffic.work(60, stop=45)
    evidence, held = traffic.evidence(), chances(traffic)
    lot = random_keys(evidence.item_ids, 1)
    for disagree in (True, False):
        alike = (evidence.disagree == disagree) & (evidence.item_ids <= 400)
        (chance,) = {held[it] for it in evidence.item_ids[alike] if it in held}
        assert ((lot < chance) == (evidence.label != 0))[alike].all()


def test_stopping_skipping_and_undoing_leave_the_chances_of_a_shorter_round(traffic):
    queue = traffic.lab.label(50)
    answer(traffic, queue, 4)
    skipped = queue.current.item
    queue.skip()
    answer(traffic, queue, 3)
    queue.undo()
    queue.undo()
    stepwise = chances(traffic)
    assert any("1 request was skipped" in note for note in traffic.evidence().notes)

    traffic.clear()
    traffic.rng = np.random.default_rng(0)
    traffic.add(400)
    traffic.work(6)
    assert stepwise == {item: it for item, it in chances(traffic).items() if item != skipped}


@pytest.mark.parametrize("first", [True, False])
def test_imported_mistakes_speak_only_for_themselves(traffic, first):
    wrong = np.flatnonzero(traffic.rows[:, 0] != traffic.rows[:, 1]) + 1
    steps = [lambda: traffic.import_labels(wrong), lambda: traffic.work(200, stop=40)]
    for step in steps if first else steps[::-1]:
        step()
    assert not set(wrong) & set(chances(traffic))
    assert estimates(traffic.evidence())[0, 0] == pytest.approx(true_figures(traffic.rows)[0])


def test_picked_items_that_happen_to_be_waiting_are_not_a_filled_sheet(traffic):
    waiting = [card.item for card in traffic.lab.label(100).cards()]
    traffic.import_labels(waiting[5::7])
    assert chances(traffic) == {}
    assert not any("skipped" in note for note in traffic.evidence().notes)


def test_a_table_filled_from_the_top_is_the_queues_work(traffic):
    waiting = [card.item for card in traffic.lab.label(100).cards()]
    traffic.import_labels(waiting[:10] + waiting[11:30])
    assert len(chances(traffic)) == 29


def test_a_sheet_may_have_many_blanks(traffic, tmp_path):
    traffic.lab.export_queue(path := tmp_path / "sheet.csv", 30)
    sheet = pd.read_csv(path, dtype=str)
    sheet.loc[::3, "label"] = "label 1"
    sheet.to_csv(path, index=False)
    traffic.lab.import_queue(path)
    assert len(chances(traffic)) == 10


def test_importing_the_same_labels_again_changes_no_chance(traffic):
    traffic.work(40)
    traffic.add(600)
    traffic.work(200, stop=5)
    before = chances(traffic)
    traffic.import_labels(list(before))
    assert chances(traffic) == before


@pytest.mark.parametrize(("left_out", "new"), [(0, 10), (0, 200), (15, 10)])
def test_a_table_of_the_queues_labels_and_some_more_changes_no_chance(traffic, left_out, new):
    traffic.work(40)
    before = chances(traffic)
    others = sorted(set(range(1, 401)) - set(before))
    traffic.import_labels([*list(before)[left_out:], *others[:new]])
    assert chances(traffic) == before
    assert (traffic.evidence().label != 0).sum() == 40 + new


@pytest.mark.slow
def test_chances_survive_export_and_import(traffic, tmp_path):
    traffic.import_mistakes(0.3)
    traffic.work(80)
    before = chances(traffic)
    files = [tmp_path / "verdicts.csv", tmp_path / "exported.csv"]
    for what, path in zip(("verdicts", "labels"), files, strict=True):
        traffic.lab.export(what, path)
    traffic.lab.import_(files)
    assert chances(traffic) == before

    expected = estimates(traffic.evidence(traffic.lab))[0, 0]
    for index, given in enumerate((files[:1], files)):
        with Workbench(tmp_path / f"copy {index}.db", progress=False) as copy:
            copy.import_(given)
            assert estimates(traffic.evidence(copy))[0, 0] == pytest.approx(expected)
