"""Every tool's before-and-after table is what the real router does and costs."""

import random

import numpy as np
import pandas as pd
import pytest
import yaml

from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import TooLittleDataError
from routelab.evaluation.intervals import Estimate
from routelab.lab.results.bill import Bill
from routelab.learn.model import LocalModel
from tests.importers import arbiter_store as go
from tests.support import write_config
from tests.tuning.patching import apply
from tests.tuning.worlds import TOKENS, World

CASH = ("cost_usd_per_1000", "classifier_cost_usd_per_1000", "classifier_calls_per_1000")
TOOLS = {
    "threshold": lambda lab, path: lab.tune_threshold("quick", 0.3, config=path),
    "cascade": lambda lab, path: lab.tune_cascade(config=path, tolerance=0.03),
    "routes": lambda lab, path: lab.tune_routes(path),
    "recommend": lambda lab, path: lab.recommend(path, local_model=False, tolerance=0.05),
}


def random_world(seed):
    rng = random.Random(seed)
    kind = {"skill": rng.uniform(0.7, 0.95), "quick": rng.uniform(0.7, 0.9), "clues": 0.1}
    return World(seed, sessions=seed % 2 == 1, first=rng.choice(["llm", "quick"]), **kind)


def assert_same(side, figures, keys=None):
    assert {key: side[key] for key in keys or figures} == pytest.approx(
        {key: figures[key] for key in keys or figures}, rel=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_each_table_equals_a_sum_over_the_routers_decisions(lab, tmp_path, seed):
    world = random_world(seed)
    path = world.stored(lab, tmp_path, count=200, labels=170)
    (old := tmp_path / "old.yaml").write_text(original := path.read_text())
    today, changes = world.figures(path), 0
    for name, tool in TOOLS.items():
        path.write_text(original)
        result = tool(lab, path)
        if result.snippet:
            apply(result.snippet, path)
            changes += 1
        then = world.figures(path) if result.snippet else today
        for each in (result, lab.replay(path, old)):
            assert_same(each["before"], today)
            # The accuracy of a recommendation is that of configs chosen without each label.
            is_held_out = each is result and name == "recommend"
            assert_same(each["after"], then, CASH if is_held_out else None)
            rises = then["cost_usd_per_1000"] > today["cost_usd_per_1000"]
            assert not (rises and ("saves" in each.conclusion() or each["bill"]["saves"]))
            assert list(each.shown_tables())[-1].startswith("Before and after")
    assert changes


def test_a_month_follows_from_the_traffics_own_rate(lab, tmp_path):
    path = World(0).stored_without_calls(lab, tmp_path, count=100, labels=50)
    after = lab.replay(path, path)["after"]
    a_month = 100 / (10 * 99 / 100) * 365.25 / 12
    assert after["cost_usd_per_month"] == pytest.approx(after["cost_usd_per_1000"] * a_month / 1000)
    assert (after["classifier_latency_ms"], after["classifier_latency_ms_p95"]) == (700, 700)


def test_replay_takes_the_imported_verdicts_that_a_tuner_took(lab, tmp_path):
    path = World(0, first="quick").stored_without_calls(lab, tmp_path, count=200, labels=200)
    (old := tmp_path / "old.yaml").write_text(path.read_text())
    apply(lab.tune_threshold("quick", 0.2, config=path).snippet, path)
    assert lab.replay(path, old).undecided == lab.replay(path).undecided == 0

    reworded = yaml.safe_load(old.read_text())
    reworded["classifiers"][1]["config"]["questions"]["topic"]["instructions"] = "Think hard."
    assert lab.replay(reworded, old).undecided == 200


def test_an_axis_that_no_rule_reads_leaves_nothing_undecided_and_is_still_paid_for(lab, tmp_path):
    path = World(0).stored_without_calls(lab, tmp_path, count=60, labels=30)
    settings = yaml.safe_load(path.read_text())
    mood = {"model": "chatty", "labels": ["calm", "cross"]}
    settings["classifiers"].append({"name": "mood", "type": "llm", "axis": "mood", "config": mood})

    found = lab.replay(write_config(tmp_path, settings, "new.yaml"), path)

    assert (found.undecided, found["flipped"]) == (0, 0)
    assert found["after"]["classifier_calls_per_1000"] == 2000
    assert "more" in found.conclusion()


def test_a_change_that_needs_calls_which_are_not_stored_claims_no_saving(lab, tmp_path):
    world = World(0, first="quick")
    (path := tmp_path / "router.yaml").write_text(world.config())
    lab.import_(world.traffic(80, 40))
    lab.run(path, ["quick"], transport=world.provider)
    settings = yaml.safe_load(path.read_text())
    llm, quick = settings["classifiers"]
    quick["config"]["threshold"] = 0.8
    settings["classifiers"] = [quick, llm | {"on_demand": False, "only_if_unset": True}]

    found = lab.replay(settings, path)

    assert found.undecided > 10
    assert not found["bill"]["saves"]
    assert "The whole bill is unknown" in found.conclusion()


def test_a_shadow_is_paid_for_at_its_share(lab, tmp_path):
    world = World(0)
    path = world.stored_without_calls(lab, tmp_path, count=60, labels=30)
    settings = yaml.safe_load(path.read_text())
    settings["classifiers"][1] |= {"on_demand": False, "shadow": 0.25}

    found = lab.replay(settings, path)

    extra = [found[side]["classifier_cost_usd_per_1000"] for side in ("before", "after")]
    assert extra[1] - extra[0] == pytest.approx(0.25 * 90e-3 * world.prices["jev"])
    assert found["after"]["classifier_latency_ms"] == 700


def test_a_cascade_counts_the_models_that_answer(lab, tmp_path):
    """`quick` costs less to ask and is as accurate, but its mistakes all go to the dearest model."""
    world = World(0)
    world.prices |= {"small": 1, "mid": 1, "big": 50}
    world.rules = {"code": "big", "maths": "small", "chat": "small", "travel": "small"}
    (path := tmp_path / "router.yaml").write_text(world.config())
    rows = []
    for number in range(200):
        row = {"id": number, "text": world.text(), "label": "chat", "confidence": 0.9}
        is_wrong = number % 5 == 0
        rows.append(
            row
            | {"classifier": "llm", "verdict": "maths" if is_wrong else "chat", "cost_usd": 2e-4}
        )
        rows.append(
            row
            | {"classifier": "quick", "verdict": "code" if is_wrong else "chat", "cost_usd": 1e-5}
        )
    lab.import_(pd.DataFrame(rows))

    assert lab.tune_cascade()["recommendation"]["order"] == ["quick"]
    assert lab.tune_cascade(config=path)["recommendation"]["order"] == ["llm"]


def test_a_cascade_names_a_choice_that_beats_today_on_accuracy_and_latency(lab, tmp_path):
    path = World(3, skill=0.8, quick=0.8).stored_without_calls(lab, tmp_path, count=600, labels=600)

    result = lab.tune_cascade(config=path, tolerance=0.1, minimise="latency")

    assert result["recommendation"]["order"] == ["quick"]
    other = result["beats_today"]
    assert other["held_out"]["accuracy"] > other["today"]["accuracy"]
    assert other["held_out"]["latency"] < other["today"]["latency"] == 700
    assert "beats `llm` on both accuracy and latency" in result.conclusion()


@pytest.mark.slow
def test_train_bills_the_model_on_texts_that_it_has_not_seen(lab, tmp_path):
    world = World(5, clues=0.35)
    path = world.stored_without_calls(lab, tmp_path, count=900, labels=400)

    trained = lab.train(tmp_path / "model", teacher="llm", config=path, encoder=None)

    assert_same(trained["before"], world.figures(path))
    apply(trained["change"], path)
    world.traffic(600, 600)
    fresh, after = world.figures(path), trained["after"]
    assert after["accuracy_low"] <= fresh["accuracy"] <= after["accuracy_high"]
    calls = "classifier_calls_per_1000"
    assert after[calls] == pytest.approx(fresh[calls], abs=70)
    assert after[calls] < 700


def test_labels_in_another_case_change_no_figure_and_no_route_of_a_local_model(lab, tmp_path):
    world = World(1, clues=0.5)
    rows = world.traffic(200, 200)
    (path := tmp_path / "router.yaml").write_text(world.config())
    lab.import_(rows.assign(label=rows["label"].str.title()), columns=TOKENS)
    settings = yaml.safe_load(path.read_text())
    words = {"name": "words", "type": "heuristic", "config": {"words": {"code": ["never"]}}}
    settings["classifiers"][0]["only_if_unset"] = True
    write_config(tmp_path, settings | {"classifiers": [words, *settings["classifiers"]]}, path.name)
    lab.run(path, ["llm"], transport=world.provider)

    trained = lab.train(tmp_path / "model", config=path, encoder=None)

    assert_same(trained["before"], world.figures(path))
    apply(trained["change"], path)
    assert world.figures(path)["route_accuracy"] > 0.9


def test_labels_under_another_name_stop_the_tools_until_they_are_renamed(lab, tmp_path):
    world = World(0, first="quick")
    path = world.stored_without_calls(lab, tmp_path, 120, 0)
    names = [world.truth[row["messages"][0]["content"]] for row in world.rows]
    labels = [name.replace("code", "coding") for name in names]
    lab.import_(pd.DataFrame({"id": [row["id"] for row in world.rows], "label": labels}))

    for tool in (
        lambda: lab.recommend(path, local_model=False),
        lambda: lab.tune_cascade(config=path),
    ):
        with pytest.raises(TooLittleDataError, match=r"lab.rename_label\('coding', 'code'"):
            tool()
    lab.rename_label("coding", "code")
    assert lab.tune_cascade(config=path)["before"]["accuracy"] > 0.6


@pytest.mark.slow
def test_a_saved_model_is_billed_on_its_training_texts_as_it_serves_new_ones(lab, tmp_path):
    world = World(5, clues=0.3)
    path = world.stored_without_calls(lab, tmp_path, count=3200, labels=200)
    (old := tmp_path / "old.yaml").write_text(path.read_text())
    trained = lab.train(tmp_path / "one", teacher="llm", config=path, encoder=None)
    apply(trained["change"], path)

    assert_same(lab.replay(path, old)["after"], trained["after"], [*CASH, "accuracy"])

    path.write_text(path.read_text().replace("path: one", "path: one\n    threshold: 0.9"))
    billed = lab.replay(path, old)["after"]["classifier_calls_per_1000"]
    model = LocalModel.load(tmp_path / "one")

    def calls(texts):
        return 1000 * np.mean([model.classify(text).confidence < 0.9 for text in texts])

    on_training_texts, on_new_ones = calls([*world.truth]), calls(world.text() for _ in range(3000))
    assert model.axes["domain"].unseen.estimated.sum() > 300
    assert billed == pytest.approx(on_new_ones, abs=40)
    assert on_training_texts < on_new_ones - 80


@pytest.mark.slow
def test_a_model_that_kept_no_validation_answers_is_said_to_spare_too_much(lab, tmp_path):
    path = World(5, clues=0.4).stored_without_calls(lab, tmp_path, count=200, labels=150)
    (old := tmp_path / "old.yaml").write_text(path.read_text())
    trained = lab.train(tmp_path / "one", teacher="llm", config=path, encoder=None)
    apply(trained["change"], path)
    trained.model.axes["domain"].unseen = None
    trained.save(tmp_path / "one")

    assert "Expect more calls than that" in lab.replay(path, old).conclusion()
    apply(lab.train(tmp_path / "two", config=path, encoder=None)["change"], path)
    asked = [classifier.name for classifier in ClassifierStack.from_config(path).merged]
    assert asked == ["domain-local-2", "llm"]


@pytest.mark.slow
def test_a_recommendation_that_was_applied_is_kept_and_has_the_same_bill(lab, tmp_path):
    path = World(3, clues=0.5, sessions=True).stored_without_calls(lab, tmp_path, 600, 300)
    first = lab.recommend(path, teacher="llm", encoder=None).apply()
    assert "type: local" in path.read_text()

    second = lab.recommend(path, teacher="llm", encoder=None)

    assert second.answer == "keep"
    assert second["before"]["n_labels"] == first["after"]["n_labels"]
    for key in CASH:
        assert second["before"][key] == pytest.approx(first["after"][key])


@pytest.mark.slow
def test_no_tuner_advises_a_loss_of_accuracy_as_a_plain_saving(lab, tmp_path):
    path = World(3, clues=0.6).stored_without_calls(lab, tmp_path, 400, 250)
    lab.recommend(path, teacher="llm", encoder=None, prefer="accuracy").apply()

    kept = lab.tune_cascade(config=path)
    asked_for = lab.tune_cascade(["llm", "quick"], config=path)

    assert kept["change"] is None and kept["after"]["accuracy"] == kept["before"]["accuracy"] > 0.95
    assert kept.conclusion().startswith("Keep your config")
    assert asked_for["after"]["accuracy"] < 0.93
    assert "accuracy on `domain` falls from" in asked_for.conclusion()
    assert "only if that is worth it" in asked_for.conclusion()

    lab.run(path, ["domain-local"])
    with pytest.raises(TooLittleDataError, match="trained on every request"):
        lab.tune_threshold("domain-local", config=path)


@pytest.mark.slow
def test_a_threshold_says_when_it_moves_no_route_or_leaves_requests_unanswered(lab, tmp_path):
    for first, note in (("llm", "No route depends on"), ("quick", "No classifier follows")):
        (path := tmp_path / "own.yaml").write_text(World(0, first=first).config())
        if first == "llm":
            World(0).stored_without_calls(lab, tmp_path, 150, 150)

        assert note in " ".join(lab.tune_threshold("quick", 0.3, config=path).notes)


def test_a_change_within_the_error_of_a_sample_is_not_said_to_be_none():
    before, after = ({"cost_usd_per_1000": cash, "refused": 0.0} for cash in (9.11, 9.68))
    bill = Bill("domain", before, after, {}, Estimate(0.57, -0.13, 1.26), 0.0, 1e4, 0.0, False)

    assert "from $9.11 to $9.68" in bill.money()
    assert not (bill.saves or bill.costs_more)


def test_without_prices_a_wrong_route_is_not_called_too_weak(lab, tmp_path):
    path = World(0).stored_without_calls(lab, tmp_path, count=80, labels=80)
    settings = yaml.safe_load(path.read_text()) | {"model_catalog": []}

    after = lab.replay(settings)["after"]

    assert (after["under_routed"], after["cost_usd_per_1000"]) == (None, None)
    assert after["route_accuracy"] < 1


def test_refused_requests_are_shown(lab, tmp_path):
    path = World(0).stored_without_calls(lab, tmp_path, count=80, labels=0)
    budget = {"metric": "requests", "limit": 20, "action": "block"}

    found = lab.replay(yaml.safe_load(path.read_text()) | {"budgets": [budget]}, path)

    assert (found["before"]["refused"], found["after"]["refused"]) == (0, 0.75)
    assert "go from 0.0% to 75.0%" in found.conclusion()


@pytest.mark.slow
def test_an_arbiter_store_with_pinned_turns_replays_to_its_own_figures(lab, tmp_path):
    routing = """
routers:
  - {name: main, type: policy, config: {rules: [{when: {domain: code}, provider: chat, model: big-1}]}}
  - {name: rest, type: simple, config: {default_provider: chat}}
"""
    config = write_config(tmp_path, go.CONFIG.partition("  - name: hardness")[0] + routing)
    texts = [f"Request number {number} " + "x" * number for number in range(12)]
    with go.ArbiterStore(tmp_path / "arbiter.db") as store:
        for number, text in enumerate(texts):
            turns, first = [("user", [text])], store.arrival(session=f"s{number}")
            store.classifier(first, go.replied("code"), text, latency_ms=300)
            store.client(first, 'policy router "main"', turns, model="big-1", domain="code")
            turns += [("assistant", ["So."]), ("user", ["And?"])]
            later = store.arrival(session=f"s{number}")
            store.client(
                later, "session affinity pin", turns, model="big-1", required_capabilities_json="[]"
            )
    lab.import_(tmp_path / "arbiter.db")
    assert "import it again with `config`" in lab.replay(config).notes[0]

    lab.import_(tmp_path / "arbiter.db", config=config)
    lab.import_(pd.DataFrame({"text": texts, "label": ["code", "code", "chat"] * 4}))
    found = lab.replay(config)

    for side in (found["before"], found["after"]):
        assert side["accuracy"] == pytest.approx(2 / 3)
        assert side["classifier_latency_ms"] == pytest.approx(300, abs=1)
