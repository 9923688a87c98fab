"""Replaying recorded traffic: the same config changes nothing, and another shows what it would."""

import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from routelab import Workbench
from routelab.core.errors import TooLittleDataError
from tests.classifiers.fakes import Provider
from tests.gateway.provider import Provider as Upstream
from tests.gateway.servers import Gateway
from tests.importers import arbiter_store as go
from tests.routing import ladder
from tests.support import cli, write_config, write_rows
from tests.tuning.served import START, classify, flaky, requests, serve, world

FALLBACKS = {"fallback_providers": ["b", "c"]}
NO_PINS = {"session_affinity": {"enabled": False}}
BLOCK = {"match": "secret", "mode": "regex", "where": ["messages"], "action": "block"}
SCENES = {
    "pins": ({}, 0, "pin"),
    "fallbacks": ({"routing": FALLBACKS}, 0.25, "pin"),
    "cache": ({"routing": FALLBACKS | {"cache": {"ttl": "10m"}}} | NO_PINS, 0.25, "cache"),
    "cache and a cap": (
        {
            "routing": {"cache": {"ttl": "10m"}},
            "budgets": [{"metric": "requests", "limit": 150, "action": "block"}],
        },
        0,
        "budget",
    ),
    "downgrade": ({"budgets": [{"limit": 0.3, "action": "downgrade"}]}, 0, "budget"),
    "capped member": (
        {"budgets": [{"dimension": "model", "value": "big", "limit": 0.05, "action": "block"}]},
        0,
        "budget",
    ),
    "rate limit": (
        {
            "routing": {"cache": {"ttl": "10m"}},
            "guardrails": {
                "pre": [{"name": "slow", "type": "rate_limit", "config": {"per_minute": 12}}]
            },
        },
        0,
        "guardrail",
    ),
}


def recorded(lab, tmp_path, config, count=200, **options):
    path = write_config(tmp_path, config, "old.yaml")
    return path, serve(lab.store, path, requests(count), **options)


def asking(*texts, model="auto"):
    return [(ladder.ask(text, model), {}) for text in texts]


@pytest.mark.parametrize("capture", [True, False])
@pytest.mark.parametrize("scene", SCENES)
def test_the_config_that_made_the_traffic_flips_nothing(lab, tmp_path, scene, capture):
    sections, failing, stage = SCENES[scene]
    path, routes = recorded(lab, tmp_path, world(capture, **sections), failing=failing, reply=flaky)

    found = lab.replay(path).to_dict()

    stages = Counter(it for it, _ in routes)
    assert stages[stage] > 5
    assert {"big", "b-1"} <= {model for _, model in routes}
    assert (found["compared"], found["flipped"], found["undecided"]) == (200, 0, 0)
    assert found["decided_by"] == stages
    assert found["cost_after_usd"] == pytest.approx(found["cost_before_usd"])


def test_a_window_keeps_the_pins_and_the_spending_from_before_it(lab, tmp_path):
    config = world(budgets=[{"limit": 0.4, "action": "downgrade"}], routing=FALLBACKS)
    path, routes = recorded(lab, tmp_path, config, failing=0.1)

    found = lab.replay(path, since=datetime.fromtimestamp(START + 4 * 60, UTC)).to_dict()

    assert (found["compared"], found["flipped"], found["undecided"]) == (140, 0, 0)
    assert found["decided_by"] == Counter(it for it, _ in routes[60:])
    assert found["decided_by"]["budget"] > 0


def test_a_later_retry_does_not_rewrite_what_the_gateway_saw(lab, tmp_path):
    path = write_config(tmp_path, world())
    serve(lab.store, path, asking("a stack overflow 7"), reply=flaky)
    lab.run(path, "llm", transport=(provider := Provider(classify)))

    assert len(provider.bodies) == 1
    assert lab.replay(path).to_dict()["flipped"] == 0


@pytest.mark.parametrize("capture", [True, False])
def test_a_request_blocked_for_its_words_is_not_called_a_flip(lab, tmp_path, capture):
    guard = {"pre": [{"name": "quiet", "type": "prompt_rewrite", "config": BLOCK}]}
    path = write_config(tmp_path, world(capture, guardrails=guard))
    serve(lab.store, path, asking("a secret", "a bug", model="big"))

    found = lab.replay(path).to_dict()

    assert (found["flipped"], found["undecided"]) == (0, 0 if capture else 1)


CHANGES = {
    "a rule": {"rules": [ladder.to("b-2", domain="code")]},
    "no pins": NO_PINS,
    "short pins": {"session_affinity": {"default_ttl": "10s"}},
    "a budget": {"budgets": [{"metric": "requests", "limit": 120, "action": "downgrade"}]},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_new_config_gives_the_routes_that_serving_it_gives(lab, tmp_path, change):
    fixed = {"aliases": {"lucky": ladder.pinned("a", "big"), "auto": {"force": {}}}}
    old, before = recorded(lab, tmp_path, world(**fixed))
    new = write_config(tmp_path, world(**fixed | CHANGES[change]))
    with Workbench(tmp_path / "other.db", progress=False) as other:
        after = serve(other.store, new, requests(200))

    for against in (None, old):
        result = lab.replay(new, against)
        assert result.undecided == 0
        assert result.to_dict()["decided_by"] == Counter(it for it, _ in after)
        flips = {f"r{n}" for n in range(200) if before[n][1] != after[n][1]}
        assert set(result.flips["id"]) == flips
    assert flips or "pins" in change


@pytest.mark.slow
def test_a_changed_rule_shows_without_text(lab, tmp_path):
    _, routes = recorded(lab, tmp_path, world(False))
    new = write_config(tmp_path, world(False, routers=[ladder.simple("c")]))

    found = lab.replay(new).to_dict()

    named = sum(body["model"] != "auto" for body, _ in requests(200))
    assert (found["undecided"], found["flipped"]) == (0, 200 - named)
    assert found["decided_by"]["pin"] == sum(stage == "pin" for stage, _ in routes)


def test_fixes_breaks_cost_and_idle_rules(lab, tmp_path):
    rules = [ladder.to("big", domain="code"), ladder.to("c-1", application="nobody")]
    texts = {"a bug": "code", "a python script": "code", "a python bit me": "chat"}
    texts |= {"python again": "code", "hello": "chat"}

    def config(name, *words):
        heuristic = ladder.words(code=list(words))
        return write_config(tmp_path, world(rules=rules, classifiers=[heuristic]), name)

    old, new = config("old.yaml", "bug"), config("new.yaml", "bug", "python")
    lab.import_(write_rows(tmp_path / "l.jsonl", [{"text": k, "label": texts[k]} for k in texts]))

    result = lab.replay(new, old)

    found = result.to_dict()
    assert [found[it] for it in ("flipped", "fixed", "broken")] == [3, 2, 1]
    tokens = sum(len(it) // 4 + 300 for it in texts if "python" in it)
    assert found["cost_after_usd"] - found["cost_before_usd"] == pytest.approx(tokens * 7e-6)
    assert found["never_fired"] == ["rules/2"]
    assert result.flips["text"][0] == "a python bit me"
    assert [bar.get_width() for bar in result.plot().patches] == [3]
    with Workbench(lab.store.location, include_text=False, progress=False) as discreet:
        quiet = discreet.replay(new, old)
        assert "python" not in f"{quiet!r}{quiet.to_dict()}{quiet.flips.to_csv()}"


def test_a_spared_classifier_call_shows_in_the_cost(lab, tmp_path):
    old = write_config(tmp_path, world(), "old.yaml")
    serve(lab.store, old, asking("the weather", "my holiday"))
    new = write_config(tmp_path, world(classifiers=[ladder.words(name="words", code=["bug"])]))

    found = lab.replay(new).to_dict()

    assert found["flipped"] == 0
    assert found["cost_before_usd"] - found["cost_after_usd"] == pytest.approx(2 * 52 * 0.5e-6)


@pytest.mark.slow
def test_no_call_is_paid_for_unless_asked(lab, tmp_path):
    old = write_config(tmp_path, world(), "old.yaml")
    texts = ["the weather", "my holiday", "my holiday", "a stack overflow", "a bug"]
    serve(lab.store, old, asking(*texts) + asking("for the record", model="big"))
    changed = [ladder.words(name="words", code=["bug"]), ladder.llm(gated=True, instructions="Hm.")]
    new, provider = write_config(tmp_path, world(classifiers=changed)), Provider("code")

    free = lab.replay(new, transport=provider)
    assert (free.undecided, provider.bodies) == (4, [])
    assert "`call=True` would make 3 calls" in free.notes[0]
    for against in (None, old):
        trusting = lab.replay(new, against, trust_names=True, transport=provider).to_dict()
        assert (trusting["undecided"], trusting["flipped"], provider.bodies) == (0, 0, [])

    capped = lab.replay(new, call=True, max_calls=1, transport=provider)
    assert len(provider.bodies) == 1
    assert capped.undecided
    assert "cap of 1 calls" in capped.notes[-1]
    paid = lab.replay(new, call=True, transport=provider).to_dict()
    assert sorted(provider.texts) == sorted(set(texts) - {"a bug"})
    assert (paid["undecided"], paid["flipped"]) == (0, 3)
    assert lab.replay(new).undecided == 0


@pytest.mark.parametrize("capture", [True, False])
def test_an_arbiter_store_replays_as_it_was(lab, tmp_path, capture):
    topic = go.CONFIG.partition("  - name: hardness")[0]
    routing = """
routers:
  - {name: main, type: policy, config: {rules: [{when: {domain: code}, provider: chat, model: big-1}]}}
  - {name: rest, type: simple, config: {default_provider: chat}}
"""
    config = write_config(tmp_path, topic + routing)
    with go.ArbiterStore(tmp_path / "arbiter.db", capture=capture) as store:
        for number in range(20):
            label, model = ("code", "big-1") if number % 3 else ("chat", "small-1")
            turns = [("user", [text := "The same opener. " * 9 + "A bug." * (number == 1)])]
            first = store.arrival(session=f"s{number}")
            if "bug" not in text:
                store.classifier(first, go.replied(label), text)
            store.client(first, 'policy router "main"', turns, model=model, domain=label)
            turns += [("assistant", ["So."]), ("user", ["And?"])]
            later = store.arrival(session=f"s{number}")
            store.client(later, "session affinity pin", turns, model=model)
        outage = store.arrival(session="lost")
        store.classifier(outage, go.replied("code"), text)
        store.client(
            outage, 'policy router "main"', turns, model="", status_code=503, domain="code"
        )
    lab.import_(tmp_path / "arbiter.db", config=config)

    found = lab.replay(config, trust_names=not capture).to_dict()
    assert [found[it] for it in ("requests", "compared", "flipped", "undecided")] == [41, 40, 0, 0]
    swapped = write_config(tmp_path, topic + routing.replace("domain: code", "domain: chat"))
    assert lab.replay(swapped, trust_names=not capture).to_dict()["flipped"] == 40


def test_arbiters_traffic_is_read_and_pinned_as_arbiter_did(lab, tmp_path):
    settings = (
        go.CONFIG.partition("  - name: topic")[0]
        + """
routers:
  - {name: main, type: policy, config: {rules: [{when: {domain: code}, provider: chat, model: big-1}]}}
  - {name: rest, type: simple, config: {default_provider: chat}}
"""
    )
    turns = [("user", ["<system-reminder>A bug.</system-reminder>", "hello"])]
    with go.ArbiterStore(tmp_path / "arbiter.db") as store:
        for why in ('policy router "main"', "session affinity pin"):
            store.client(store.arrival(session="s"), why, turns, model="big-1", domain="code")
    lab.import_(tmp_path / "arbiter.db")
    for reading, flipped in (("", 0), ("reading: request", 2)):
        assert (
            lab.replay(write_config(tmp_path, settings + reading)).to_dict()["flipped"] == flipped
        )


def test_the_command(lab, tmp_path):
    path, _ = recorded(lab, tmp_path, world(), count=30)
    command = ("replay", "--config", path, "--store", lab.store.location)

    assert cli(*command, "--json").json["flipped"] == 0
    assert "routed requests: `rules/never`" in cli(*command).out
    with pytest.raises(TooLittleDataError, match="no traffic to replay in that window"):
        lab.replay(path, until="2001-01-01")


@pytest.mark.slow
def test_traffic_through_a_real_gateway_flips_nothing(tmp_path):
    upstream = Upstream()
    upstream.says["c"] = lambda call: classify(call.body)
    upstream.script["a"].extend(["ok", 500, "ok", "ok", 429])
    providers = {
        name: it | {"endpoint": f"{upstream.url}/{name}/v1"}
        for name, it in ladder.PROVIDERS.items()
    }
    config = world(
        providers=providers,
        routing={"fallback_providers": ["b"], "cache": {"ttl": "10m"}},
        budgets=[{"metric": "requests", "limit": 70, "action": "downgrade"}],
    )
    with closing(upstream), Gateway(tmp_path, config) as gateway:
        for body, headers in requests(90):
            gateway.http.post("/v1/chat/completions", json=body, headers=headers)
        gateway.stop()
    with Workbench(gateway.store, progress=False) as lab:
        found = lab.replay(gateway.config).to_dict()

    assert (found["compared"], found["flipped"]) == (90, 0)
    assert found["decided_by"].keys() >= {"pin", "rule", "literal", "alias"}
    assert gateway.query("SELECT 1 FROM requests WHERE served_provider != provider")


def test_a_run_just_after_a_request_is_not_counted_as_its_cost(lab, tmp_path):
    path = write_config(tmp_path, world())
    with patch("tests.tuning.served.START", time.time()):
        serve(lab.store, path, asking("a bug in python"))
    before = lab.replay(path).to_dict()

    lab.run(path, transport=Provider(classify))

    after = lab.replay(path).to_dict()
    assert after["cost_before_usd"] == after["cost_after_usd"] == before["cost_before_usd"]
