import numpy as np
import pytest

from routelab import Router
from routelab.core.errors import ConfigError, DataError, TooLittleDataError
from routelab.lab.replay.prices import (
    DEARER,
    LEVEL,
    SAME,
    UNDER,
    PricedRoute,
    compare,
)
from tests.support import cli, write_config, write_rows
from tests.tuning import patching

CONFIG = """\
providers:
  cloud: {type: openai, endpoint: "http://127.0.0.1:9/v1", key: k, models: [small, large]}
model_catalog:
  - {provider: cloud, model: small, input_cost_per_mtok: 0, output_cost_per_mtok: 1}
  - {provider: cloud, model: large, input_cost_per_mtok: 0, output_cost_per_mtok: 10}
classifiers:
  - name: first  # Today's.
    type: llm
    axis: domain
    config: {model: small, labels: {code: Code., math: Maths., chat: Chat., spam: Spam.}}
  - name: second
    type: llm
    axis: domain
    on_demand: true
    config: {model: large, labels: {code: Code., math: Maths., chat: Chat., spam: Spam.}}
routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {domain: spam}, target: {stop: {error: 403, message: No spam.}}}
        - {when: {any: [{domain: code}, {domain: math}]}, provider: cloud, model: large}
  - {name: default, type: simple, config: {default_provider: cloud, default_model: small}}
"""
UNSURE = "        - {name: unsure, when: WHEN, provider: cloud, model: large}\n  - {name: default"


def fill(lab, folder, said):
    """`said` gives each classifier a label, a verdict and perhaps a confidence for each item."""
    keys = ("label", "verdict", "confidence")
    rows = [
        {"id": n, "text": f"text {n}", "axis": "domain", "classifier": name}
        | dict(zip(keys, row, strict=False))
        for name, given in said.items()
        for n, row in enumerate(given)
    ]
    lab.import_(write_rows(folder / "verdicts.jsonl", rows))


def apply(result, config):
    patching.apply(result.snippet, config)
    return Router.from_config(config)


def test_errors_are_weighed_as_worked_by_hand(lab, tmp_path):
    pairs = [("chat", "chat")] * 8 + [("code", "math")] * 5 + [("chat", "code")] * 4
    fill(lab, tmp_path, {"first": [*pairs, ("code", "chat"), ("code", "chat"), ("chat", "spam")]})
    result = lab.tune_routes(write_config(tmp_path, CONFIG), miss_cost=0.1)
    facts = result.to_dict()
    (row,) = facts["classifiers"]
    assert (row["n"], row["accuracy"], row["route_accuracy"]) == (20, 0.4, 0.65)
    assert row["under_routed"] == 0.15
    assert row["overspend_per_1000"] == pytest.approx(4 / 20 * (3 - 0.3))
    assert row["loss_per_1000"] == pytest.approx(0.54 + 0.15 * 100)
    assert row["loss_per_1000_low"] < row["loss_per_1000"] < row["loss_per_1000_high"]
    confusions = result.confusions.query("classifier == 'first'")
    assert confusions[["label", "verdict", "given", "items"]].to_numpy().tolist() == [
        ["code", "chat", "cloud/small", 2],
        ["chat", "spam", "refused 403", 1],
        ["chat", "code", "cloud/large", 4],
    ]
    assert (facts["recommended"], facts["change"]) == (None, None)
    assert "penalties" in result.plot().get_xlabel()
    assert "routes right" in result._repr_html_()


def test_the_less_accurate_classifier_wins_if_its_errors_are_free(lab, tmp_path):
    rest = [("chat", "chat")] * 30
    first = [("code", "chat")] * 10 + [("code", "code")] * 20 + rest
    fill(lab, tmp_path, {"first": first, "second": [("code", "math")] * 30 + rest})
    config = write_config(tmp_path, CONFIG)
    result = lab.tune_routes(config)
    facts = result.to_dict()
    assert facts["miss_cost"] == 0.03
    assert (facts["recommended"], facts["held_out"]["route_accuracy"]) == ("second", 1.0)
    assert facts["held_out"]["saving_per_1000"] == pytest.approx(30 / 6)
    assert [it.name for it in apply(result, config).stack.merged] == ["second"]
    assert "# Today's." in config.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "when",
    ["{confidence: {domain: {lt: BOUND}}}", "{not: {score: {classifier: first, gte: BOUND}}}"],
)
def test_a_bound_moves_to_where_rerouting_every_item_says(lab, tmp_path, when):
    rng = np.random.default_rng(0)
    sure = rng.integers(3, 10, 120) / 10
    said = [("code" if it < 0.65 and rng.random() < 0.6 else "chat", "chat", it) for it in sure]
    fill(lab, tmp_path, {"first": said})

    def config(bound):
        rule = UNSURE.replace("WHEN", when.replace("BOUND", str(bound)))
        return write_config(tmp_path, CONFIG.replace("  - {name: default", rule))

    result = lab.tune_routes(config(0.4))
    assert result.bound == 0.65
    moved = lab.tune_routes(config(0.65)).to_dict()
    assert (moved["bound"], moved["change"]) == (None, None)
    held_out = result.to_dict()["held_out"]
    assert held_out["loss_per_1000"] == pytest.approx(moved["as_configured"]["loss_per_1000"])
    assert "0.65" in apply(result, config(0.4)).config.text


def test_the_luck_of_the_best_of_many_is_not_reported(lab, tmp_path):
    rng = np.random.default_rng(1)
    labels = rng.choice(["code", "chat"], 40).tolist()
    guesses = {f"coin {n}": rng.choice(["code", "chat"], 40).tolist() for n in range(20)}
    fill(lab, tmp_path, {name: zip(labels, it, strict=True) for name, it in guesses.items()})
    result = lab.tune_routes(write_config(tmp_path, CONFIG))
    assert result.to_dict()["held_out"]["loss_per_1000"] > result.frame["loss_per_1000"].min()
    assert result.snippet.startswith("# Make coin")
    assert "price of its verdicts" in result.conclusion()


def test_a_threshold_in_the_config_holds_only_for_its_own_classifier(lab, tmp_path):
    said = [("code", "code", 0.6)] * 20
    fill(lab, tmp_path, {"first": said, "other": said})
    config = CONFIG.replace("{model: small, labels", "{threshold: 0.9, model: small, labels")
    frame = lab.tune_routes(write_config(tmp_path, config)).frame.set_index("classifier")
    assert frame["under_routed"].to_dict() == {"(as configured)": 1, "first": 1, "other": 0}


def test_a_classifier_that_saw_a_few_easy_items_is_not_chosen(lab, tmp_path):
    first = [("code", "code")] * 30 + [("code", "chat")] * 10
    fill(lab, tmp_path, {"first": first, "second": first[:12]})
    result = lab.tune_routes(write_config(tmp_path, CONFIG))
    assert result.to_dict()["held_out"]["n"] == 40
    assert "too few requests to be chosen: `second`" in repr(result)


@pytest.mark.parametrize(
    ("given", "due", "expected"),
    [
        ((3.0, 0, False), (1.0, 0, False), (DEARER, 2.0)),
        ((3.0, 1, False), (1.0, 2, False), (UNDER, 0.0)),
        ((1.0, 3, False), (3.0, 2, False), (LEVEL, 0.0)),
        ((1.0, 0, False), (1.0, 0, False), (LEVEL, 0.0)),
        ((None, 0, False), (1.0, 0, False), (UNDER, 0.0)),
        ((1.0, 0, False), (0.0, 0, True), (UNDER, 0.0)),
        ((0.0, 0, True), (0.0, 0, True), (SAME, 0.0)),
    ],
)
def test_tiers_outrank_prices(given, due, expected):
    assert compare(PricedRoute("given", *given), PricedRoute("due", *due)) == expected


def test_mistakes_are_named(lab, tmp_path):
    fill(lab, tmp_path, {"first": [("code", "code")] * 5})
    config = write_config(tmp_path, CONFIG)
    with pytest.raises(TooLittleDataError, match="Only 5 labelled"):
        lab.tune_routes(config)
    with pytest.raises(DataError, match="`miss_cost` is -1"):
        lab.tune_routes(config, miss_cost=-1)
    with pytest.raises(TooLittleDataError, match="no outcomes"):
        lab.tune_routes(gap=0.5)
    with pytest.raises(ConfigError, match="no classifier on `domain`"):
        lab.tune_routes(write_config(tmp_path, CONFIG.replace("axis: domain", "axis: difficulty")))
    ran = cli("tune", "routes", "--store", tmp_path / "store.db")
    assert ran.code == 2
    assert "Give `--config`" in ran.err


@pytest.mark.parametrize(
    "routers",
    [
        "",
        CONFIG[CONFIG.index("routers:") :]
        .replace("domain: spam", "domain: ham")
        .replace("model: large", "model: small"),
    ],
)
def test_a_config_that_routes_every_label_alike_is_refused(lab, tmp_path, routers):
    fill(lab, tmp_path, {"first": [("chat", "code"), ("code", "code")] * 10})
    config = write_config(tmp_path, CONFIG[: CONFIG.index("routers:")] + routers)
    with pytest.raises(ConfigError, match="no routing errors to weigh"):
        lab.tune_routes(config)


def test_a_faultless_classifier_is_not_taken_for_a_config_without_rules(lab, tmp_path):
    fill(lab, tmp_path, {"first": [("chat", "chat"), ("code", "code")] * 10})
    assert "100.0% of requests" in lab.tune_routes(write_config(tmp_path, CONFIG)).conclusion()


def test_a_model_without_a_price_is_not_called_too_weak(lab, tmp_path):
    fill(lab, tmp_path, {"first": [("chat", "code"), ("code", "code")] * 10})
    unpriced = CONFIG[: CONFIG.index("model_catalog:")] + CONFIG[CONFIG.index("classifiers:") :]
    rates, _, errors = lab.tune_routes(write_config(tmp_path, unpriced)).tables().values()
    assert "misses: sent to a weaker or unpriced model" in rates
    assert errors["effect"].tolist() == ["a miss (no price)"]
