from datetime import UTC, datetime

import pytest

from tests.routing.ladder import (
    IMAGE,
    Models,
    ask,
    at,
    build,
    chain,
    llm,
    policy,
    row,
    simple,
    to,
)


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def capped(action, limit=1, sections=None, **budget):
    return build(budgets=[{"limit": limit, "action": action} | budget], **sections or {})


def test_a_block_starts_when_the_spend_reaches_the_limit_even_for_a_named_model():
    router = capped("block")
    decisions = [at(router, 0, ask(model="big"), cost=0.1) for _ in range(11)]
    assert [it.status for it in decisions] == [200] * 10 + [429]
    assert (decisions[-1].decided_by, decisions[-1].code) == ("budget", "budget_exceeded")
    assert [bool(it.warnings) for it in decisions[:10]] == [False] * 8 + [True] * 2


def test_a_downgrade_is_an_override_that_keeps_the_first_choice_on_record():
    routing = {"fallback_providers": ["b"], "fallback_scope": "same-provider"}
    decision = capped("downgrade", 0, {"routing": routing}).route(ask(model="big"))
    assert chain(decision) == ["a/small", "b/b-1"]
    assert (decision.decided_by, decision["basis"]) == ("budget", "literal")
    assert [(it["type"], it["from"], it["to"]) for it in decision.overrides] == [
        ("budget", "a/big", "a/small")
    ]
    assert decision.explanation.startswith(
        'Routed to a/small. The first choice was a/big: the request names the model "big". '
        "Then the budget of $0 a month is used up, so the light model serves."
    )


@pytest.mark.parametrize(
    ("body", "catalog"),
    [
        (ask(model="b-1"), []),
        (ask(model="small"), []),
        (ask([IMAGE], "big"), [row("a/small", input_modalities=["text"])]),
        (ask(model="mid"), [row("a/mid", 1), row("a/small", 2)]),
    ],
)
def test_with_no_lighter_model_that_will_do_the_decision_stands(body, catalog):
    decision = capped("downgrade", 0, {"model_catalog": catalog}).route(body)
    assert (decision.model, decision.decided_by, decision.overrides) == (
        body["model"],
        "literal",
        [],
    )


def test_an_alert_or_a_disabled_budget_never_touches_traffic():
    alerted, disabled = (
        capped("alert", 0).route("hi"),
        capped("block", 0, enabled=False).route("hi"),
    )
    assert (alerted.model, disabled.model, disabled.warnings) == ("big", "big", [])
    assert "used up" in alerted.explanation


def test_block_beats_downgrade_and_budgets_on_one_thing_share_an_account():
    router = build(budgets=[{"limit": 1, "action": "downgrade"}, {"limit": 2, "action": "block"}])
    assert [at(router, 0, ask(), cost=1).model for _ in range(3)] == ["big", "small", None]


@pytest.mark.parametrize(
    ("dimension", "value", "inside"),
    [
        ("application", "x", {"application": "x"}),
        ("workflow", "x", {"workflow": "x"}),
        ("user", "x", {"userId": "x"}),
        ("department", "x", {"department": "x"}),
        ("provider", "b", {"model": "b-1"}),
        ("model", "mid", {"model": "mid"}),
    ],
)
def test_a_budget_counts_and_stops_only_its_own_traffic(dimension, value, inside):
    router = capped("block", dimension=dimension, value=value, metric="requests")
    bodies = (ask(), ask(**inside), ask(**inside), ask())
    assert [router.route(it).status for it in bodies] == [200, 200, 429, 200]


def test_a_providers_cap_tests_the_routed_model_and_its_fallbacks():
    sections = {
        "routers": [policy(to("b-1", user="u")), simple()],
        "routing": {"fallback_providers": ["b", "c"]},
    }
    router = capped("block", 0, sections, dimension="provider", value="b")
    blocked = router.route(ask(user="u"))
    assert (blocked.status, blocked["basis"], blocked.overrides[0]["from"]) == (
        429,
        "rule",
        "b/b-1",
    )
    assert chain(router.route(ask())) == ["a/big", "c/c-1"]


@pytest.mark.parametrize(
    ("period", "last", "first"),
    [("day", "2026-07-01T23:59:59", "2026-07-02"), ("month", "2026-07-31T23:59:59", "2026-08-01")],
)
def test_periods_are_calendar_ones_in_utc(period, last, first):
    router = capped("block", period=period)
    times = ("2026-07-01", last, first)
    assert [at(router, moment(it), ask(), cost=1).status for it in times] == [200, 429, 200]


def test_a_downgrade_is_not_pinned_past_its_period():
    router = capped("downgrade", 1, {"session_affinity": {}}, period="day")
    times = ("2026-07-01T22:00", "2026-07-01T23:00", "2026-07-02T01:00")
    assert [at(router, moment(it), ask("x" * 20), cost=1).model for it in times] == [
        "big",
        "small",
        "big",
    ]


def test_classifiers_count_towards_global_spend_only_and_a_blocked_request_pays_for_none():
    own = {"dimension": "application", "value": "x", "limit": 0.5, "action": "block"}
    budgets = [own, {"limit": 2.5, "action": "block"}]
    router = build(
        models := Models("code"),
        classifiers=[llm()],
        model_catalog=[row("c/c-1", 500)],
        budgets=budgets,
    )
    assert [router.route(ask(it, application="x")).status for it in "abcd"] == [200, 200, 200, 429]
    assert len(models.calls) == 3
