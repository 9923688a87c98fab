"""`routelab policy`: drafts, approval and reverting."""

import json

import pytest

import routelab.cli.policy  # noqa: F401
from routelab import RoutelabError, Router, Workbench
from routelab.core import times
from routelab.core.record import Record, Served
from routelab.core.verdict import Outcome, Verdict
from routelab.store.ingest import Ingest
from tests.routing.ladder import (
    Models,
    ask,
    row,
    words,
    world,
)
from tests.support import cli, write_config

CATALOG = [
    row("a/big", 10, tier="premium"),
    row("a/mid", input_cost_per_mtok=1, output_cost_per_mtok=8, tier="mid"),
    row("b/b-1", input_cost_per_mtok=3, output_cost_per_mtok=3, tier="mid"),
    row("a/small", 0.5, tier="light"),
]
TASKS = words("task_type", faq=["?"], coding=["bug"], reasoning=["prove"])
DAY = 86_400 * 10**6


def configured(folder, **sections):
    usual = {
        "classifiers": [TASKS],
        "model_catalog": CATALOG,
        "routing": {"automatic": {"mode": "ai"}},
    }
    return write_config(folder, world(**usual | sections))


@pytest.fixture
def bench(tmp_path):
    with Workbench(tmp_path / "store.db") as methods:
        yield methods


def record(id_, task=None, age=0, headers=None, axis="task_type", **served):
    usual = {"status": 200, "input_tokens": 10_000, "output_tokens": 100, "cost_usd": 0.25}
    return Record(
        0,
        id_,
        text="a private prompt",
        timestamp=times.now() - age * DAY,
        axis=task and axis,
        verdict=task and Verdict(axis, "k", "heuristic", "1", Outcome.ANSWERED, task, 0.9),
        served=Served(json.dumps({"headers": headers or {}}), **usual | served),
    )


def store(bench, *records):
    with bench.store.write(create=True) as connection:
        ingest = Ingest(connection)
        ingest.add(records, "test")
        ingest.finish()


def test_a_draft_routes_nothing_until_approved_and_can_be_reverted(tmp_path):
    config = configured(tmp_path)

    def run(*arguments):
        return cli("policy", *arguments, "--config", config, "--store", tmp_path / "s.db", "--json")

    def model():
        return cli("route", "--config", config, "why?").json["model"]

    assert (run("show").json["version"], run("approve").code, run("revert").code) == (None, 2, 2)
    assert (run("propose").json["state"], model()) == ("draft", "big")
    assert (run("approve", "--by", "ops").json["state"], model()) == ("in force", "small")

    configured(tmp_path, model_catalog=CATALOG[:3])
    assert (run("propose").json["version"], run("show").json["version"], model()) == (2, 1, "small")
    assert (run("approve", 2).code, run("approve", 2).code, model()) == (0, 0, "b-1")
    assert [it["state"] for it in run("show").json["versions"]] == ["replaced", "in force"]

    assert (run("revert", "--by", "ops").json["version"], model()) == (1, "small")
    assert (run("revert").json["version"], model()) == (None, "big")
    assert [it["reverted_at"] >= it["at"] for it in run("show").json["approvals"]] == [True, True]
    assert "There is no policy 7" in run("approve", 7).err
    assert not (tmp_path / "s.db").exists()


def test_the_catalog_gives_each_task_the_cheapest_model_of_its_tier(bench, tmp_path):
    draft = bench.propose_policy(configured(tmp_path))
    assert draft.assignments == {
        "faq": {"model": "small", "hard": "b-1"},
        "coding": {"model": "b-1", "easy": "small", "hard": "big"},
        "reasoning": {"model": "big", "easy": "b-1"},
    }
    # 600 tokens in and 300 out, at $3 a million each.
    assert "$2.70 per 1,000 requests" in draft.frame.set_index("task").loc["coding", "reason"]
    assert "Left out, since they have no price: c-1 and b-2." in draft.notes
    assert draft.plot().texts


def test_without_tiers_models_are_ranked_by_price(bench, tmp_path):
    catalog = [row("b/b-1", 1), row("b/b-2", 5), row("c/c-1", 25)]
    draft = bench.propose_policy(configured(tmp_path, model_catalog=catalog))
    assert [it["model"] for it in draft.assignments.values()] == ["b-1", "b-2", "c-1"]


def test_traffic_adds_tasks_shifts_the_choice_and_is_repriced(bench, tmp_path):
    easy = Verdict("difficulty", "d", "llm", "1", Outcome.ANSWERED, "easy", 0.9)
    store(
        bench,
        record("1", "coding"),
        record("2", "Coding", cost_usd=None, served_provider="a", served_model="big"),
        record("3", "coding", cost_usd=None),
        record("4", "faq", headers={"x-task-type": "Legal"}),
        Record(0, "4", axis="difficulty", verdict=easy),
        record("old", "coding", age=15),
        record("refused", "coding", status=429),
        record("no task"),
    )
    draft = bench.propose_policy(configured(tmp_path))
    frame = draft.frame.set_index("task")

    assert list(frame.index) == ["coding", "legal", "faq", "reasoning"]
    assert frame.loc["coding", ["model", "requests", "repriced"]].tolist() == ["mid", 3, 2]
    assert frame.loc["coding", "cost_usd"] == pytest.approx(0.25 + 10_100 * 10 / 1e6)
    assert frame.loc["coding", "policy_cost_usd"] == pytest.approx(2 * (10_000 + 800) / 1e6)
    assert frame.loc["legal", "policy_cost_usd"] == pytest.approx(10_100 * 0.5 / 1e6)
    assert "On 3 recent requests that cost $0.60, it would have cost $0.027." in draft.conclusion()
    assert len(draft.plot().patches) == 4
    assert (
        "private" not in (tmp_path / "policy.json").read_text() + repr(draft) + draft._repr_html_()
    )
    assert bench.show_policy(tmp_path / "router.yaml", since=None).to_dict()["repriced"] == 4


def test_an_application_is_drafted_from_its_own_traffic_on_a_named_axis(bench, tmp_path):
    store(
        bench,
        record("1", "legal", 0, {"x-application": "shop"}, "domain"),
        record("2", "other", axis="domain"),
    )
    config = configured(tmp_path, classifiers=[])
    assert list(bench.propose_policy(config, application="shop", axis="domain").assignments) == [
        "legal"
    ]
    bench.approve_policy(config, by="ops")
    router = Router.from_config(config)
    assert [router.route(ask(taskType="legal", application=it)).model for it in ("shop", "x")] == [
        "mid",
        "big",
    ]
    with pytest.raises(RoutelabError, match="No policy is in force"):
        bench.revert_policy(config)
    assert bench.revert_policy(config, application="shop").version is None
    with pytest.raises(RoutelabError, match='Did you mean "domain"'):
        bench.propose_policy(config, axis="domian")


def test_an_llm_is_asked_once_sees_no_prompt_and_is_held_to_the_listed_names(bench, tmp_path):
    store(bench, record("1", "coding"))
    said = {
        "Coding": {"model": "mid", "easy": "small", "hard": "invented", "reason": "Fits."},
        "faq": {"model": ["small"]},
        "unlisted": {"model": "big"},
    }
    models = Models(f"Here:\n```json\n{json.dumps(said)}\n```")
    draft = bench.propose_policy(configured(tmp_path), model="big", transport=models.transport)

    assert draft.assignments == {"coding": {"model": "mid", "easy": "small"}}
    assert (draft.state, draft.frame["reason"][0], draft.to_dict()["proposed_by"]) == (
        "draft",
        "Fits.",
        "big",
    )
    assert all(it in " ".join(draft.notes) for it in ("invented", "faq and reasoning", "$0.020"))
    [body] = models.bodies
    assert body["max_tokens"] == 2300
    assert "private" not in json.dumps(body)


def test_a_policy_is_paid_for_once_and_a_useless_reply_is_asked_again(bench, tmp_path):
    config, good = configured(tmp_path), json.dumps({"coding": {"model": "mid"}})
    with pytest.raises(RoutelabError, match="I cannot"):
        bench.propose_policy(config, model="big", transport=Models("I cannot.").transport)
    models = Models(good)
    drafts = [bench.propose_policy(config, model="big", transport=models.transport) for _ in "12"]
    assert [draft.assignments for draft in drafts] == [{"coding": {"model": "mid"}}] * 2
    assert len(models.calls) == 1


@pytest.mark.parametrize(
    ("options", "reply", "message", "calls"),
    [
        ({"model": "big"}, "I cannot.", 'It began: "I cannot."', 1),
        ({"model": "big"}, 400, "HTTP 400", 1),
        ({"model": "big", "max_cost": 0.001}, "{}", "was not asked", 0),
        ({"model": "c-1", "max_cost": 1}, "{}", "has no price", 0),
        ({"model": "bigg"}, "{}", 'Did you mean "big"', 0),
    ],
)
def test_no_draft_is_saved_from_a_call_that_fails_or_is_too_dear(
    bench, tmp_path, options, reply, message, calls
):
    models = Models(reply)
    with pytest.raises(RoutelabError, match=message):
        bench.propose_policy(configured(tmp_path), transport=models.transport, **options)
    assert len(models.calls) == calls
    assert not (tmp_path / "policy.json").exists()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"classifiers": []}, "no task types"),
        ({"model_catalog": []}, "No connected model has a price"),
    ],
)
def test_a_draft_needs_tasks_and_prices(bench, tmp_path, sections, message):
    with pytest.raises(RoutelabError, match=message):
        bench.propose_policy(configured(tmp_path, **sections))


def test_a_draft_edited_to_name_an_unknown_model_is_not_approved(bench, tmp_path):
    config, path = configured(tmp_path, routing={}), tmp_path / "policy.json"
    assert "until routing.automatic.mode is ai" in bench.propose_policy(config).notes[-1]
    path.write_text(path.read_text().replace('"small"', '"smal"'))
    with pytest.raises(RoutelabError, match='Did you mean "small"'):
        bench.approve_policy(config)


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"versions": {}}',
        '{"versions": [{"version": "1", "assignments": {}}]}',
        '{"versions": [{"version": 1, "assignments": {"faq": {"model": "big", "easy": 3}}}]}',
        '{"approvals": [{"version": 1, "by": "x", "at": "now"}]}',
    ],
)
def test_a_file_that_is_no_policy_is_named_and_left_alone(bench, tmp_path, text):
    (path := tmp_path / "policy.json").write_text(text)
    for use in (bench.propose_policy, Router.from_config):
        with pytest.raises(RoutelabError, match=r"policy\.json is not a policy file"):
            use(configured(tmp_path))
    assert path.read_text() == text
