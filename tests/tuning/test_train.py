"""Training from a store: which rows teach, what is reported, and the model in a config."""

import json
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
import yaml

from routelab import Router, Workbench
from routelab.core.errors import DataError, TooLittleDataError
from routelab.lab.training.training_set import load_training_set
from routelab.store.queries import Window
from tests.classifiers import fakes
from tests.classifiers.fakes import Provider, config_of, labelled_prompts, refusal, text_of
from tests.support import cli, write_config, write_rows
from tests.tuning.patching import apply


def stored(lab, tmp_path, rows):
    lab.import_(path := write_rows(tmp_path / "rows.jsonl", rows))
    return path


def targets(lab, *teachers):
    with lab.store.read() as connection:
        rows = load_training_set(connection, [None], teachers, Window())
    return dict(zip(rows.texts, rows.axes["domain"].data.targets, strict=True))


@pytest.mark.slow
def test_labels_override_the_teacher_and_only_its_own_answers_teach(lab, tmp_path):
    rows = [{"text": "labelled", "label": "chat"}, {"text": "taught"}, {"text": "a bug, failed"}]
    stored(lab, tmp_path, [*rows, {"text": "garbled"}])
    replies = {"a bug, failed": refusal(400), "garbled": "who knows"}
    config = config_of(fakes.llm(fallback="words"), fakes.keywords())
    provider = Provider(lambda body: replies.get(text_of(body), "code"))
    lab.run(write_config(tmp_path, config), as_routed=True, transport=provider)
    own = {"text": "taught", "classifier": "mine", "type": "local", "verdict": "chat"}
    stored(lab, tmp_path, [own])

    untaught = {"labelled": "chat", "taught": None, "a bug, failed": None, "garbled": None}
    assert lab.compare().to_dict()["merged"]
    assert targets(lab) == untaught
    assert targets(lab, "llm") == untaught | {"taught": "code"}
    for name in ("merged", "mine"):
        with pytest.raises(DataError, match="cannot teach"):
            targets(lab, name)
    with pytest.raises(DataError, match='Did you mean "llm"'):
        targets(lab, "lllm")


def test_a_teacher_is_used_only_when_named_and_agreement_is_not_accuracy(lab, tmp_path):
    said = {"classifier": "llm", "type": "llm"}
    rows = [{"text": it["text"], "verdict": it["label"]} | said for it in labelled_prompts(120)]
    stored(lab, tmp_path, rows)

    with pytest.raises(TooLittleDataError, match="teacher='llm'"):
        lab.train(encoder=None)
    trained = lab.train(teacher="llm", encoder=None)

    found = trained.to_dict()
    assert (found["n"], found["accuracy"], found["bound_on"]) == (0, None, "loss")
    assert found["call"]["agreement"] > 0.7
    assert "not accuracy" in found["conclusion"]
    assert "provider allows" in found["notes"][-1]
    assert trained.plot() is not None


def test_nothing_is_reported_on_rows_that_the_model_was_fitted_on(lab, tmp_path):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcdefgh  "), 40)) for _ in range(200)]
    stored(lab, tmp_path, [{"text": it, "label": rng.choice(["a", "b"])} for it in texts])

    found = lab.train(encoder=None).to_dict()

    assert found["accuracy_low"] < 0.5 < found["accuracy_high"]
    assert found["coverage"] < 0.1


@pytest.mark.slow
def test_the_figures_the_yaml_and_a_cascade_with_the_model(lab, tmp_path):
    rows = labelled_prompts(330)
    truth = {it["text"]: it["label"] for it in rows}
    mislabelled = next(it for it in rows[1:] if "python" in it["text"])
    mislabelled["label"] = "chat"
    stored(lab, tmp_path, rows[:230])
    provider = Provider(lambda body: truth[text_of(body)])
    call = fakes.llm(only_if_unset=True)
    lab.run(write_config(tmp_path, config_of(call, prices=(1, 1))), transport=provider)

    trained = lab.train(tmp_path / "model", encoder=None)

    found = trained.to_dict()
    assert found["call"]["accuracy"] == pytest.approx(229 / 230)
    assert found["call"]["saved_usd_per_1000"] == pytest.approx(found["coverage"] * 52e-3)
    assert trained.likely_label_errors()["text"][0] == mislabelled["text"]
    assert "python" in trained.explain("please python")["words"][0]
    assert trained.learning_curve()["rows"].is_monotonic_increasing

    [entry] = yaml.safe_load(trained.snippet)
    path = write_config(tmp_path, config_of(entry, call, prices=(1, 1)))
    router, fresh = Router.from_config(path, transport=provider), rows[230:]
    local = [router.classify(it["text"]).winners["domain"].type == "local" for it in fresh]
    assert np.mean(local) == pytest.approx(found["coverage"], abs=0.15)

    stored(lab, tmp_path, fresh)
    lab.run(path, transport=provider)
    result = lab.tune_cascade(config=path, accuracy=0.9, minimise="calls")
    chosen = result.to_dict()["recommendation"]
    apply(result.snippet, path)
    router = Router.from_config(path, transport=provider)
    right = [router.classify(it["text"]).values["domain"] == it["label"] for it in fresh]
    assert chosen["held_out"]["n"] == 100
    assert np.mean(right) == pytest.approx(chosen["accuracy"])


@pytest.mark.parametrize("rows", [1, 2, 20])
@pytest.mark.parametrize("labels", [1, 2])
def test_few_rows_and_one_label(lab, tmp_path, rows, labels):
    given = [it | ({"label": "code"} if labels == 1 else {}) for it in labelled_prompts(rows)]
    path, store = stored(lab, tmp_path, given), lab.store.location

    trained = lab.train(tmp_path / "model", encoder=None)

    assert not trained.to_dict()["certified"]
    assert "uncertified" in repr(trained)
    assert "nan" not in repr(trained)
    assert trained.plot() is not None
    assert trained.plot_learning_curve() is not None
    plt.close("all")
    assert len(trained.likely_label_errors()) <= rows
    assert len(cli("predict", tmp_path / "model", path, "--store", store).out.splitlines()) == rows


def test_several_axes_with_tags_from_the_command_line(lab, tmp_path):
    rows = []
    for n, it in enumerate(labelled_prompts(120)):
        tags = [word for word in ("python", "hello", "bug") if word in it["text"]]
        rows += [it | {"id": n, "axis": "domain"}, it | {"id": n, "axis": "tags", "label": tags}]
    stored(lab, tmp_path, rows)
    out, store = tmp_path / "model", ("--store", lab.store.location)
    axes = ("--axis", "domain", "--axis", "tags")

    found = cli("train", "--out", out, *axes, "--encoder", "none", "--json", *store).json
    path = write_rows(tmp_path / "new.jsonl", [{"text": "please tell about this python bug now"}])
    lines = [json.loads(it) for it in cli("predict", out, path).out.splitlines()]

    assert [(it["axis"], it["n"]) for it in found["axes"]] == [("domain", 120), ("tags", 120)]
    assert found["axes"][1]["accuracy"] > 0.9
    assert [it["verdict"] for it in lines] == ["code", '["bug", "python"]']
    assert lab.predict(out, path, axis="tags").to_dict("records") == lines[1:]
    assert lab.predict(out, [lines[1]["text"]], axis="tags").to_dict("records") == lines[1:]
    assert cli("predict", out, path, "--axis", "size").code == 2
    assert cli("train", "--out", out, "--max-error", 5, "--encoder", "none", *store).code == 2


def test_labels_count_as_one_over_their_chance(lab, tmp_path):
    rows = labelled_prompts(160)
    stored(lab, tmp_path, [it | {"chance": 0.9 if n % 4 else 0.1} for n, it in enumerate(rows)])

    trained = lab.train(encoder=None)

    said, evidence = trained.predictions["domain"], trained.evidence["domain"]
    right, weights = said.guess == evidence.label[said.at], np.where(said.at % 4, 1 / 0.9, 10)
    assert trained.to_dict()["accuracy"] == pytest.approx(np.average(right, weights=weights))


def test_nothing_from_a_prompt_is_shown_without_text(lab, tmp_path):
    stored(lab, tmp_path, labelled_prompts(60))
    with Workbench(lab.store.location, include_text=False, progress=False) as discreet:
        trained = discreet.train(encoder=None)
        doubted = trained.likely_label_errors()

    assert len(doubted)
    shown = f"{trained!r}{trained.to_dict()}{trained._repr_html_()}{doubted.to_csv()}"
    assert not re.search("please|traceback|weekend", shown)
