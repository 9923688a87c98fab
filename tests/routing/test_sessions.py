"""Pins and the reply cache."""

import pytest

from routelab import Router
from routelab.core.request import Request
from routelab.core.sync import finish
from routelab.routing import sessions
from tests.routing.ladder import (
    PROVIDERS,
    Models,
    ask,
    at,
    build,
    chain,
    group,
    llm,
    load,
    pinned,
    policy,
    simple,
    to,
    words,
    world,
)

OPENER = "a bug in a long enough opener"
SESSION = {"x-session-id": "s"}
HOUR = 3600


def pinning(affinity=None, **sections):
    usual = {
        "classifiers": [words(code=["bug"])],
        "routers": [policy(to("c-1", domain="code")), simple()],
        "aliases": {"f": {"force": {}}, "titler": {"force": {}, "request_kind": "title"}},
    }
    return build(session_affinity=affinity or {}, **usual | sections)


def test_later_turns_follow_the_pin_and_are_not_classified():
    router = build(
        models := Models("code"),
        classifiers=[llm()],
        session_affinity={},
        routing={"classifier_cache": 0},
    )
    first = ask(OPENER)
    later = {"messages": [*first["messages"], {"role": "user", "content": "and now?"}]}
    assert [router.route(it).decided_by for it in (first, later)] == ["default", "pin"]
    assert len(models.calls) == 1


@pytest.mark.parametrize(
    ("body", "pins"),
    [
        (ask("x" * 15), False),
        (ask("x" * 16), True),
        (ask("é" * 8), True),
        (ask("x" * 8, system="y" * 8), True),
    ],
)
def test_an_opener_identifies_a_session_from_sixteen_bytes(body, pins):
    router = pinning()
    router.route(body)
    assert (router.route(body).decided_by == "pin") is pins


def test_a_header_identifies_a_session_and_each_system_prompt_has_its_own_pin():
    router, header = pinning({"header": "X-Chat"}), {"X-Chat": "1"}
    router.route(ask("bug", system="main"), header)
    assert router.route(ask("hi", system="title"), header).decided_by == "default"
    assert router.route(ask("hi", system="main"), header).model == "c-1"
    assert router.route(ask("hi", system="main"), {"X-Chat": "2"}).model == "big"


def test_a_pin_holds_only_for_the_same_model_value():
    router = pinning()
    router.route(ask("bug", "f"), SESSION)
    assert router.route(ask("hi"), SESSION).decided_by == "default"


@pytest.mark.parametrize(
    "other", [{"application": "b"}, {"application": "a", "taskType": "faq"}, {}]
)
def test_one_callers_pin_does_not_serve_another(other):
    router = pinning(routers=[policy(to("c-1", application="a")), simple()])
    router.route(ask(OPENER, application="a"))
    assert router.route(ask(OPENER, **other)).decided_by != "pin"
    assert router.route(ask(OPENER, application="a")).decided_by == "pin"


def test_each_client_key_has_its_own_pins():
    router = pinning()
    assert [at(router, 0, ask(OPENER), client=it).decided_by for it in "aba"] == [
        "rule",
        "rule",
        "pin",
    ]


@pytest.mark.parametrize(
    ("affinity", "cache_ttl", "idle"),
    [
        ({}, None, 25 * HOUR),
        ({"default_ttl": "0"}, None, 25 * HOUR),
        ({"default_ttl": "2h"}, None, 2 * HOUR),
        ({"default_ttl": "2h"}, "45m", 2700),
    ],
)
def test_a_pin_ends_after_its_idle_time_and_use_renews_it(affinity, cache_ttl, idle):
    router = pinning(
        affinity, providers=PROVIDERS | {"c": PROVIDERS["c"] | {"cache_ttl": cache_ttl}}
    )
    times = (0, idle - 1, 2 * idle - 2, 3 * idle - 2)
    assert [at(router, it, ask(OPENER)).decided_by for it in times] == [
        "rule",
        "pin",
        "pin",
        "rule",
    ]


def test_a_kind_in_no_pin_is_never_pinned_even_from_the_cache():
    router = pinning({"no_pin": ["title"]}, routing={"cache": {}})
    stages = [
        at(router, now, ask(OPENER, "titler"), reply=b"{}").decided_by for now in (0, 1, HOUR)
    ]
    assert stages == ["rule", "cache", "rule"]


def test_a_fallback_that_served_is_not_pinned():
    router = pinning(aliases={"g": group("ordered", "a", "b")})
    first = finish(router.decide(Request(ask(OPENER, "g")), None, 0))
    router.served(first, first.targets[1])
    again = at(router, 1, ask(OPENER, "g"))
    assert (again.decided_by, chain(again)) == ("alias", ["a/big", "b/b-1"])


def test_a_pin_is_passed_over_while_its_model_is_cooling_or_gone():
    router = pinning(aliases={"g": group("ordered", "b", "a")})
    at(router, 0, ask(OPENER, "g"))
    router.state.cooling_until["b"] = 10
    without = world(
        providers={"a": PROVIDERS["a"]}, aliases={"g": pinned("a")}, session_affinity={}
    )
    assert at(router, 3, ask(OPENER, "g")).decided_by == "alias"
    assert router.state.pins.withheld == 1
    assert at(router, 11, ask(OPENER, "g")).decided_by == "pin"
    assert at(Router(load(without), router.state), 12, ask(OPENER, "g")).decided_by == "alias"


def test_a_pin_outlives_a_reload():
    (router := pinning()).route(OPENER)
    assert Router(load(world(session_affinity={})), router.state).route(OPENER).model == "c-1"


def test_a_literal_model_is_classified_once_in_a_conversation():
    router = pinning()
    assert [router.route(ask(OPENER, "mid")).signals for _ in "12"] == [{"domain": "code"}, {}]


def test_the_pin_idle_longest_makes_room(monkeypatch):
    monkeypatch.setattr(sessions, "MAX_PINS", 2)
    router = pinning()
    pinned_now = [router.route("why?", {"x-session-id": it}).decided_by == "pin" for it in "abacab"]
    assert pinned_now == [False, False, True, False, True, False]


def caching(**settings):
    router = build(routing={"cache": settings}, aliases={"x": pinned("a"), "f": {"force": {}}})
    at(router, 0, ask(temperature=0), reply=b"first")
    return router


def test_the_same_request_gets_the_stored_reply_until_it_expires():
    router, same = caching(ttl="1m"), dict(reversed(ask(temperature=0, stream=True).items()))
    hit = at(router, 59, same, reply=b"first")
    assert (hit.decided_by, hit.cached, hit.model) == ("cache", b"first", "big")
    assert at(router, 60, same).cached is None


@pytest.mark.parametrize(
    ("body", "about"),
    [
        (ask("hi!", temperature=0), {}),
        (ask(temperature=1), {}),
        (ask(temperature=0, max_tokens=5), {}),
        (ask(temperature=0, tools=[{}]), {}),
        (ask(temperature=0, system="s"), {}),
        (ask(temperature=0, model="f"), {}),
        (ask(temperature=0, seed=2**70), {}),
        (ask(temperature=0), {"client": "another"}),
        (ask(temperature=0), {"format": "anthropic"}),
        (ask(temperature=0), {"headers": {"x-user": "another"}}),
        (ask(temperature=0), {"headers": {"anthropic-beta": "new"}}),
    ],
)
def test_anything_that_changes_the_answer_or_the_caller_misses(body, about):
    assert at(caching(), 1, body, **about).decided_by == "default"


@pytest.mark.parametrize("model", ["big", "x"])
def test_a_request_that_names_its_destination_is_not_cached(model):
    router = caching()
    assert [at(router, 1, ask(model=model), reply=b"{}").cached for _ in "12"] == [None, None]


def test_the_oldest_reply_makes_room():
    router = caching(max_entries=1)
    at(router, 1, ask("next"), reply=b"second")
    assert [at(router, 2, it).cached for it in (ask("next"), ask(temperature=0))] == [
        b"second",
        None,
    ]


def test_a_pinned_conversation_is_served_from_the_cache_too():
    router = pinning(routing={"cache": {}})
    again = [at(router, 0, ask(OPENER), reply=b"{}") for _ in "12"][1]
    assert (again.decided_by, again.cached) == ("pin", b"{}")
