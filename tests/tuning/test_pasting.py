"""YAML that a result shows pastes into a config like the starter, and a diff is applied by a call."""

import random
import re
from pathlib import Path

import pytest

from routelab import Workbench
from routelab.config.loader import load_config
from routelab.config.patch import check_replaceable
from routelab.core.errors import ConfigError, DataError
from routelab.core.locations import shipped
from tests.classifiers.fakes import labelled_prompts
from tests.support import cli, write_rows
from tests.tuning.patching import apply

BOILERPLATE = (
    "You are the helpful assistant of a large company. Follow the style guide at all times.\n\n"
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A model that is too shy of its right answers, and keywords that are right where they hit."""
    folder, rng, rows = tmp_path_factory.mktemp("pasting"), random.Random(0), []
    for row in labelled_prompts(400):
        row |= {"text": BOILERPLATE * 3 + row["text"]}
        right, other = row["label"], "chat" if row["label"] == "code" else "code"
        said, unsaid, sure = (right, other, 0.62) if rng.random() < 0.9 else (other, right, 0.51)
        sure += rng.random() / 20
        call = {"probabilities": {said: sure, unsaid: 1 - sure}, "confidence": sure}
        rows.append(
            row
            | call
            | {"classifier": "domain-llm", "type": "llm", "cost_usd": 0.001, "latency_ms": 300}
        )
        hit = {"verdict": right} if rng.random() < 0.5 else {"outcome": "declined"}
        rows.append(
            row | hit | {"classifier": "domain-keywords", "type": "heuristic", "latency_ms": 1}
        )
    with Workbench(folder / "store.db") as lab:
        lab.import_(write_rows(folder / "rows.jsonl", rows))
    return folder / "store.db"


@pytest.fixture
def lab(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    starter = shipped("data/examples/starter.yaml").read_text().replace("reasoning", "chat")
    starter = re.sub(r"    only_if_unset: true .*\n", "", starter)
    (tmp_path / "router.yaml").write_text(
        starter.replace("      alias: cheap\n", "      alias: cheap\n      logprobs: true\n")
    )
    with Workbench(store) as opened:
        yield opened


def pasted(snippet, below):
    """Paste it under the line that `below` ends in, and return the classifiers that then load."""
    text = (config := Path("router.yaml")).read_text()
    at = re.search(below, text, re.DOTALL).end()
    config.write_text(text[:at] + snippet + text[at:])
    assert (ran := cli("check", "--config", "router.yaml")).code == 0, ran.err
    assert "not a known key" not in ran.out
    return {entry.name: entry for entry in load_config("router.yaml").settings.classifiers}


@pytest.mark.parametrize(
    ("option", "suggest"),
    [
        ("threshold", lambda lab: lab.tune_threshold("domain-llm", 0.05)),
        ("correction", lambda lab: lab.tune_calibration("domain-llm")),
        ("strip", lambda lab: lab.audit()),
    ],
)
def test_options_paste_under_a_classifiers_config(lab, option, suggest):
    classifiers = pasted(suggest(lab).snippet, "name: domain-llm.*?config:\n")
    assert getattr(classifiers["domain-llm"].config, option)


def test_a_cascade_pastes_where_its_comments_say(lab):
    pieces = re.findall(
        r"# Add this .* `(\w+):` of (.+)\.\n((?: .*\n)+)", lab.tune_cascade().snippet
    )
    for key, name, lines in pieces:
        classifiers = pasted(lines, f"name: {name}" + ("\n" if key == "name" else ".*?config:\n"))
    assert classifiers["domain-llm"].only_if_unset


def test_a_local_model_pastes_under_classifiers(lab):
    snippet = lab.train("models/domain", encoder=None).snippet
    assert "domain-local" in pasted(snippet, "\nclassifiers:\n")


def test_a_config_may_name_the_model_that_is_yet_to_be_trained(lab):
    entry = "  - {name: own, type: local, axis: domain, config: {model_path: models/domain}}\n"
    config = Path("router.yaml")
    config.write_text(config.read_text().replace("\nclassifiers:\n", f"\nclassifiers:\n{entry}"))
    trained = lab.train("models/domain", encoder=None, config=config)
    assert "`own` already runs the model in this folder" in " ".join(trained.notes)


def test_keywords_paste_under_classifiers(lab):
    snippet = lab.boundaries("domain-llm").snippet
    assert len(pasted(snippet, "\nclassifiers:\n")) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "suggest",
    [
        lambda lab: lab.tune_cascade(config="router.yaml"),
        lambda lab: lab.audit("router.yaml"),
        lambda lab: lab.boundaries("domain-llm", config="router.yaml"),
        lambda lab: lab.train("models/domain", encoder=None, config="router.yaml"),
    ],
)
def test_a_call_applies_a_diff_as_patch_would_and_only_once(lab, tmp_path, suggest):
    config, result = tmp_path / "router.yaml", suggest(lab)
    before = config.read_text()
    by_patch = apply(result.snippet, config)
    config.write_text(before)
    previous = lab.apply(result).previous
    assert (config.read_text(), (tmp_path / previous).read_text()) == (by_patch, before)
    with pytest.raises(ConfigError, match="edited since"):
        lab.apply(result)


def test_what_cannot_be_applied_is_refused(lab):
    with pytest.raises(DataError, match="no diff"):
        lab.apply(lab.tune_cascade())
    with pytest.raises(ConfigError, match="comes with routelab"):
        check_replaceable(load_config(shipped("data/sample/router.yaml")))
