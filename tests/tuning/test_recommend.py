"""One recommendation: what it offers, what it refuses to offer, and what applying it does."""

import json
import re
import shlex
import stat
from datetime import timedelta

import pandas as pd
import pytest
import yaml

from routelab import Workbench
from routelab.core.errors import ConfigError, DataError
from tests.support import cli, write_config
from tests.tuning.patching import apply
from tests.tuning.worlds import LABELS, START, World


@pytest.mark.slow
def test_a_local_model_that_is_better_is_shipped_and_does_what_the_table_said(lab, tmp_path):
    world = World(1, skill=0.8, clues=0.35, sessions=True)
    path = world.stored_without_calls(lab, tmp_path, count=800, labels=350)
    original = path.read_text()

    result = lab.recommend(path, teacher="llm", encoder=None)

    before, after = result["before"], result["after"]
    assert (result.answer, path.read_text()) == ("change", original)
    assert after["accuracy_low"] > before["accuracy"]
    assert after["classifier_calls_per_1000"] < 0.1 * before["classifier_calls_per_1000"]
    assert len({offer["change"] for offer in result["offers"]}) == len(result["offers"])
    assert "`" not in result.summary
    assert f"{after['accuracy']:.1%}" in result.summary
    assert len(result.plot().get_legend().texts) == 1 + len(result.offers)
    apply(result["change"], path)
    truth = world.true_accuracy(path, [world.text() for _ in range(1500)])
    assert after["accuracy_low"] <= truth <= after["accuracy_high"]


@pytest.mark.slow
def test_apply_keeps_the_old_config_for_replay(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = World(2, skill=0.7, quick=0.9, clues=0).stored_without_calls(lab, tmp_path, 250, 250)
    original = path.read_text()
    arguments = ("--config", "router.yaml", "--store", lab.store.path, "--json")

    found = json.loads(cli("recommend", *arguments, "--no-local-model", "--apply").out)

    old = tmp_path / found["previous"]
    assert (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == (original, 0o600)
    assert path.read_text().startswith("# The gateway's own config.")
    replayed = json.loads(cli("replay", *arguments, "--against", old).out)
    assert replayed["before"] == found["before"]
    assert replayed["after"]["cost_usd_per_1000"] == found["after"]["cost_usd_per_1000"]
    assert lab.recommend(path, local_model=False).answer != "change"


def test_apply_leaves_a_config_that_was_edited_meanwhile(lab, tmp_path):
    path = World(2, skill=0.7, quick=0.9, clues=0).stored_without_calls(lab, tmp_path, 200, 200)
    result = lab.recommend(path, local_model=False)
    path.write_text(edited := path.read_text() + "# Mine.\n")

    with pytest.raises(ConfigError, match="has been edited"):
        result.apply()
    with pytest.raises(ConfigError, match="has been edited"):
        lab.apply(result)
    assert path.read_text() == edited


def test_keep_what_you_have_is_an_answer(lab, tmp_path):
    world = World(0, skill=0.6, quick=0.95, clues=0, first="quick")
    path = world.stored_without_calls(lab, tmp_path, 300, 300)

    result = lab.recommend(path, encoder=None, apply=True)

    assert (result.answer, result["change"], result["before"]) == ("keep", None, result["after"])
    assert result.conclusion().startswith("Keep what you have.")
    assert sorted(file.name for file in tmp_path.glob("[rm]*")) == ["router.yaml"]


@pytest.mark.slow
@pytest.mark.slow
def test_a_model_that_would_answer_hardly_anything_is_not_worth_a_change(lab, tmp_path):
    world = World(64, skill=0.9, quick=0.88, clues=0, blind=True)
    path = world.stored_without_calls(lab, tmp_path, count=700, labels=300)

    assert lab.recommend(path, encoder=None).answer != "change"


@pytest.mark.parametrize("labels", [0, 15])
@pytest.mark.slow
def test_with_too_few_labels_it_asks_for_some_and_still_gives_todays_bill(lab, tmp_path, labels):
    path = World(0).stored_without_calls(lab, tmp_path, 100, labels)

    result = lab.recommend(path, encoder=None)

    assert result.answer == "label"
    assert f"lab.label({result['labels_needed']}, axis='domain')" in result.conclusion()
    assert result["before"]["classifier_calls_per_1000"] == 1000


@pytest.mark.slow
def test_no_call_is_paid_for_unless_asked(lab, tmp_path):
    world = World(2, skill=0.7, quick=0.92, clues=0)
    (path := tmp_path / "router.yaml").write_text(world.config())
    lab.import_(world.traffic(150, 150))
    lab.run(path, ["llm"], transport=world.provider)
    world.provider.bodies.clear()
    options = {"local_model": False, "transport": world.provider}

    free = lab.recommend(path, **options)
    assert (free.answer, world.provider.bodies) == ("keep", [])
    assert any("`call=True` would make 150 calls (about $" in note for note in free.notes)

    assert lab.recommend(path, call=True, **options).answer == "change"
    assert lab.recommend(path, **options).answer == "change"
    assert len(world.provider.bodies) == 150


def test_a_correction_is_offered_for_a_classifier_with_a_bias(lab, tmp_path):
    world = World(0, clues=0, first="quick")
    (path := tmp_path / "router.yaml").write_text(world.config())
    rows = []
    for text in (world.text() for _ in range(200)):
        shares = dict.fromkeys(LABELS, 0.1) | {world.truth[text]: 0.35}
        shares["chat"] += 0.35
        said = {"classifier": "quick", "verdict": "chat", "probabilities": json.dumps(shares)}
        rows.append({"text": text, "label": world.truth[text], "cost_usd": 1e-5} | said)
    lab.import_(pd.DataFrame(rows))

    result = lab.recommend(path, local_model=False)

    assert "+    correction:" in result.snippet
    assert result["before"]["accuracy"] < 0.4 < 0.95 < result["after"]["accuracy"]


@pytest.mark.slow
def test_a_call_for_two_axes_is_spared_only_if_both_are_answered(lab, tmp_path):
    world, hard = World(4, clues=0.6, first="quick"), {"code": "hard", "maths": "hard"}
    settings = yaml.safe_load(world.config())
    del settings["classifiers"][0]
    questions = settings["classifiers"][0]["config"]["questions"]
    questions["level"] = {"axis": "difficulty", "labels": ["easy", "hard"]}
    rule = {"when": {"difficulty": "hard"}, "provider": "chat", "model": "big"}
    settings["routers"][0]["config"]["rules"].insert(0, rule)
    path, texts = write_config(tmp_path, settings), [world.text() for _ in range(250)]
    truth = {
        "domain": world.truth,
        "difficulty": {t: hard.get(world.truth[t], "easy") for t in texts},
    }
    rows = pd.DataFrame(
        {"id": n, "text": text, "axis": axis, "label": own[text], "classifier": "quick"}
        | {"verdict": own[text if n % 6 else texts[n - 1]], "cost_usd": 1e-3, "latency_ms": 200}
        for axis, own in truth.items()
        for n, text in enumerate(texts)
    )
    lab.import_(rows.assign(label=rows["label"].where(rows["axis"] == "domain")))

    one = lab.recommend(path, encoder=None, save_model=False)
    assert one["after"]["classifier_calls_per_1000"] == 1000
    assert one["labels_needed_on"] == "difficulty"

    lab.import_(rows[["id", "axis", "label"]])
    both = lab.recommend(path, encoder=None, apply=True)
    assert both["after"]["classifier_calls_per_1000"] < 100
    assert lab.replay(path, both.previous)["after"]["classifier_calls_per_1000"] < 100


@pytest.mark.slow
def test_the_line_that_applies_a_change_runs_as_typed_and_writes_that_change(
    lab, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROUTELAB_STORE", str(lab.store.path))
    path = World(1, skill=0.8, quick=0.4, clues=0.6).stored_without_calls(lab, tmp_path, 400, 400)
    original = path.read_text()
    flags = ["--no-local-model", "--since", START + timedelta(days=3), "--tolerance", "0.02"]
    shown = cli("recommend", "--config", path, *flags, "--json").json
    expected = apply(shown["change"], path)
    path.write_text(original)

    line = re.search("To make the change: `routelab (.*?)`", shown["conclusion"])[1]

    assert cli(*shlex.split(line)).code == 0
    assert path.read_text() == expected


@pytest.mark.slow
def test_keywords_from_prompts_stay_out_of_a_result_without_text(lab, tmp_path):
    path = World(1, skill=0.8, quick=0.4, clues=0.6).stored_without_calls(lab, tmp_path, 400, 400)
    word = lab.recommend(path, local_model=False).chosen.chains["domain"][0][0].learnt[-1]
    word = word["config"]["words"]["code"][0]

    with Workbench(lab.store.location, include_text=False, progress=False) as discreet:
        result = discreet.recommend(path, local_model=False)

    assert result.answer == "change"
    assert word not in f"{result!r}{result.to_dict()}{result._repr_html_()}"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tolerance": 2}, DataError, "such as 0.01"),
        ({"prefer": "money"}, DataError, "accuracy, cost or speed"),
        ({"axis": "mood"}, ConfigError, "no classifier that picks one label on `mood`"),
        ({"teacher": "lmm", "encoder": None}, DataError, 'Did you mean "llm"'),
    ],
)
def test_a_mistake_is_named(lab, tmp_path, options, error, message):
    path = World(0).stored_without_calls(lab, tmp_path, 50, 50)
    with pytest.raises(error, match=message):
        lab.recommend(path, **options)
