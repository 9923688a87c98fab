"""From topics to a rubric and a config that runs."""

import pytest
import yaml

from routelab import ConfigError, DataError, Router, shipped
from tests.discover.traffic import numbers, subjects_in
from tests.support import cli, write_config


def names_of(found):
    return {number: subject for subject, number in numbers(found).items()}


@pytest.mark.slow
def test_named_topics_give_a_config_that_checks_and_runs(lab, found, provider, tmp_path):
    out, store = tmp_path / "router.yaml", lab.store.path
    flags = [f"--name={number}={name}" for number, name in names_of(found).items()]
    said = cli("discover", "--store", store, *flags, "--out", out, "--json").json
    assert set(said["rubric"]) == {"code", "food", "travel", "money", "other"}
    assert out.stat().st_mode & 0o077 == 0
    checked = cli("check", "--config", out)
    assert (checked.code, checked.out.count("\n")) == (0, 1), checked.out
    lab.run(out, transport=provider.transport)
    assert len(lab.items(axis="domain", verdict="food", topic="food")) == 20
    with pytest.raises(DataError, match="exists"):
        lab.discover(names={"food": "meals"}, out=out)


@pytest.mark.slow
def test_merging_and_splitting_move_requests_and_labels_follow_a_name(lab, found):
    at, drafts = numbers(found), found.frame.set_index("topic")["name"]
    lab.set_label("food-1", drafts[at["food"]])
    lab.set_label("travel-1", drafts[at["travel"]])
    for _ in range(2):
        merged = lab.discover(
            merge=[[at["food"], at["travel"]]], names={at["food"]: ("fun", "Leisure.")}
        )
    assert (len(merged.frame), merged.rubric["fun"]) == (3, "Leisure.")
    assert subjects_in(lab, "fun") == {"food": 20, "travel": 20}
    assert lab.labels()["label"].tolist() == ["fun", "fun"]
    lab.discover(names={at["travel"]: "trips", at["code"]: "work", at["money"]: "Work"})
    assert subjects_in(lab, "trips") == {"travel": 20}
    assert subjects_in(lab, "work") == {"code": 20, "money": 20}
    lab.rename_label("trips", "journeys")
    assert "journeys" in lab.discover().rubric


@pytest.mark.slow
def test_an_edited_file_names_and_merges(lab, found, tmp_path):
    file, store = tmp_path / "topics.yaml", lab.store.path
    assert cli("discover", "--store", store, "--export", file).code == 0
    assert lab.discover(edits=file).frame.equals(found.frame)
    edited = yaml.safe_load(file.read_text())
    first, second, third, _ = edited["topics"]
    first["name"] = second["name"] = "both"
    third["description"] = "Mine."
    file.write_text(yaml.safe_dump(edited))
    rubric = cli("discover", "--store", store, "--edits", file, "--json").json["rubric"]
    assert (len(rubric), rubric[third["name"]], len(lab.items(topic="both"))) == (4, "Mine.", 40)

    third["numbers"].append(1)
    file.write_text(yaml.safe_dump(edited))
    with pytest.raises(DataError, match=r"topics.yaml, line \d+: Topic 1 is listed twice"):
        lab.discover(edits=file)
    with pytest.raises(DataError, match="may hold your edits"):
        lab.discover(export=file)
    lab.discover(3, afresh=True, encoder=None)
    with pytest.raises(DataError, match="afresh since"):
        lab.discover(edits=file)


@pytest.mark.slow
def test_topics_are_added_to_a_users_config_and_names_stay_text(lab, found, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    before = shipped("data/examples/starter.yaml").read_text()
    config, hostile = write_config(tmp_path, before), "<b>${SECRET}</b> $x$: #"
    named = lab.discover(
        names=names_of(found) | {numbers(found)["food"]: hostile}, config=config, out=config
    )
    assert not [line for line in named.snippet.splitlines()[1:] if line.startswith("-")]
    lab.discover(out=tmp_path / "new.yaml")
    for path in (config, tmp_path / "new.yaml"):
        labels = Router.from_config(path).config.settings.classifiers[-1].config.labels
        assert {hostile, "travel", "code"} <= set(labels)
    assert "<b>" not in named._repr_html_()
    named.plot().figure.canvas.draw()
    assert lab.discover(config=config).snippet == ""


def test_what_was_tuned_on_the_old_rubric_is_dropped(lab, found, config):
    options = {"model": "small", "labels": ["code", "chat"]}
    config["classifiers"] = [{"name": "llm", "type": "llm", "axis": "domain", "config": options}]
    version = Router.from_config(config).stack.named("llm").version
    options["correction"] = {"domain": {"version": version, "bias": {"code": 1, "chat": 0}}}
    options["threshold"] = 0.5
    changed = lab.discover(names={1: "travel"}, config=config).snippet.changed
    kept = changed.settings.classifiers[0].config
    assert ("travel" in kept.labels, kept.correction, kept.threshold) == (True, {}, None)


def test_a_config_that_loses_its_tuning_is_kept(lab, found, config, tmp_path):
    options = {"model": "small", "labels": ["code", "chat"], "threshold": 0.5}
    config["classifiers"] = [{"name": "llm", "type": "llm", "axis": "domain", "config": options}]
    path = write_config(tmp_path, config)
    tuned = path.read_text()
    lab.discover(names={1: "travel"}, config=path, out=path)
    lab.discover(names={2: "food"}, config=path, out=path)
    assert [old.read_text() for old in tmp_path.glob("*.before-*")] == [tuned]
    assert "threshold" not in path.read_text() and "food" in path.read_text()


def test_a_writer_is_priced_first_capped_and_paid_once(lab, found, provider, config):
    def draft(**options):
        return lab.discover(writer="small", config=config, transport=provider.transport, **options)

    planned = draft(dry_run=True, names={numbers(found)["code"]: "mine"})
    assert (planned["planned_calls"], provider.asked) == (3, [])
    assert 0 < planned["estimated_cost_usd"] < 0.01
    assert "cap of 1 calls" in repr(draft(max_calls=1))
    drafted = draft()
    assert drafted["cost_usd"] == pytest.approx(2 * 120e-6)
    assert set(drafted.rubric) == {"mine", "food_talk", "travel_talk", "money_talk", "other"}
    assert drafted.rubric["food_talk"] == "Anything on recipe."
    assert "+" in drafted.snippet and "sk-test" not in str(drafted.to_dict())
    draft(afresh=True, topics=4, encoder=None)
    assert len(provider.asked) == 4
    with pytest.raises(ConfigError, match="small"):
        lab.discover(writer="smal", config=config)


def test_an_unusable_draft_leaves_the_name_from_words(lab, found, provider, config):
    provider.reply = "I would rather not."
    drafted = lab.discover(writer="small", config=config, transport=provider.transport)
    assert drafted.rubric == found.rubric
    assert "No draft for topics 1, 2, 3 and 4: the reply holds no name" in repr(drafted)
