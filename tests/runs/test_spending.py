import asyncio

import pytest

from routelab.lab.running import spending
from tests.classifiers.fakes import Provider, completion, llm, refusal

CONCURRENCY = 32


def billing(**usage):
    """A provider that is slow enough for calls to overlap, and counts how many do."""

    async def reply(_body):
        provider.busy += 1
        provider.most_busy = max(provider.most_busy, provider.busy)
        await asyncio.sleep(0.01)
        provider.busy -= 1
        return completion("code", usage=usage)

    provider = Provider(reply)
    provider.busy = provider.most_busy = 0
    return provider


def test_the_call_cap_and_the_concurrency_hold(lab, stock, run):
    stock(100)
    all_busy, arrived = asyncio.Event(), []

    async def once_all_are_busy(_body):
        if len(provider.requests) == 1 + CONCURRENCY:
            await asyncio.sleep(0.05)
            arrived.append(len(provider.requests))
            all_busy.set()
        await all_busy.wait()
        return "code"

    provider = Provider("code", once_all_are_busy)
    facts = run(llm(), provider=provider, max_calls=45, concurrency=CONCURRENCY)
    assert (len(provider.requests), len(lab.verdicts()), arrived) == (45, 45, [1 + CONCURRENCY])
    assert "`max_calls`" in facts["stopped"]
    assert run(llm())["calls"] == 55


@pytest.mark.parametrize(
    ("prices", "usage", "each"),
    [
        ((0, 10), {"completion_tokens": 16}, 160e-6),
        ((0, 10), {"completion_tokens": 2}, 20e-6),
        ((0, 10), {"completion_tokens": 400}, 4000e-6),
        (None, {"cost": 0.01}, 0.01),
        ((0, 0), {"cost": 0.01}, 0.01),
    ],
    ids=["as estimated", "cheaper", "dearer", "priced only by its bill", "wrongly listed as free"],
)
def test_the_cost_cap_holds_and_is_used_up(stock, run, prices, usage, each):
    stock(100)
    provider, cap = billing(**usage), 40.5 * each
    facts = run(llm(), provider=provider, prices=prices, max_cost=cap, concurrency=CONCURRENCY)
    assert facts["cost_usd"] == pytest.approx(len(provider.requests) * each)
    assert cap - max(each, 160e-6) <= facts["cost_usd"] <= cap
    assert "`max_cost`" in facts["stopped"]
    assert provider.most_busy > 1


def test_a_useless_reply_counts_even_if_the_next_member_is_down(stock, run):
    stock(30)
    useless = completion("poetry", usage={"cost": 1})
    provider = Provider(lambda body: useless if body["model"] == "m" else refusal(400))
    facts = run(llm(model=None, alias="pair"), provider=provider, max_cost=3)
    assert (facts["cost_usd"], len(provider.requests)) == (3, 5)


def test_a_cost_cap_on_an_unknown_price_stops_after_one_reply(stock, run):
    stock(50)
    provider = billing()
    provider.replies.insert(0, refusal(400))
    facts = run(llm(), provider=provider, max_cost=1, concurrency=CONCURRENCY)
    assert (len(provider.requests), facts["cost_usd"]) == (2, None)
    assert "has no price" in facts["stopped"]
    assert run(llm(), max_cost=0)["calls"] == 0


def test_there_are_caps_even_when_none_is_given(stock, run, monkeypatch):
    stock(30)
    monkeypatch.setattr(spending, "DEFAULT_MAX_UNPRICED_CALLS", 10)
    assert run(llm())["calls"] == 10
    assert run(llm(), provider=billing(cost=1))["cost_usd"] == spending.DEFAULT_MAX_COST


def test_a_very_long_pause_ends_the_run_after_one_call(stock, run):
    stock(30)
    facts = run(llm(), provider=(provider := Provider(refusal(429, retry_after="3600"))))
    assert ("3,600 seconds" in facts["stopped"], len(provider.requests)) == (True, 1)
    assert facts["calls"] == 1
