"""Caps, checked against a provider that keeps its own bill."""

import asyncio
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from routelab import Workbench
from routelab.providers import client
from tests.classifiers.fakes import Provider, completion, config_of, llm, refusal, text_of
from tests.support import write_config

PRICES, OUTPUT_TOKENS, CALL_USD = (0, 1000), 16, 0.016
FREE_FAULTS = ("refused connection", "400", "503")
BILLED_FAULTS = ("timeout", "lost connection", "no usage", "not JSON", "504")


class Billing(Provider):
    """Does what `act()` says, and bills every call that it started work on."""

    def __init__(self, act):
        super().__init__(self._answer)
        self._act, self.billed, self.busy, self.busy_at_arrival = act, [], 0, []

    @property
    def bill(self):
        return len(self.billed) * CALL_USD

    async def _answer(self, body):
        act = self._act()
        if act == "refused connection":
            raise httpx.ConnectError("refused")
        if act not in FREE_FAULTS:
            self.billed.append((text_of(body), act))
        self.busy_at_arrival.append(self.busy)
        self.busy += 1
        try:
            await asyncio.sleep(60 if act == "timeout" else 0.002)
        finally:
            self.busy -= 1
        if act == "lost connection":
            raise httpx.ReadError("reset")
        if act.isdigit():
            return refusal(int(act))
        if act == "not JSON":
            return httpx.Response(200, text="<html>")
        reply = completion("code", usage={"completion_tokens": OUTPUT_TOKENS})
        return reply | {"usage": None} if act == "no usage" else reply


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_BACKOFF", 0.001)


@pytest.mark.parametrize("fault", BILLED_FAULTS)
def test_an_attempt_that_gave_no_bill_counts_at_its_estimate(stock, run, fault):
    stock(20)
    provider = Billing(lambda: fault)
    facts = run(llm(timeout="30ms"), provider=provider, prices=PRICES, max_cost=3.5 * CALL_USD)
    assert len(provider.billed) == 3
    assert facts["cost_usd"] == pytest.approx(provider.bill)
    assert "`max_cost`" in facts["stopped"]


@pytest.mark.parametrize("fault", FREE_FAULTS)
def test_a_refused_call_is_free_and_the_next_still_goes_alone(stock, run, fault):
    stock(20)
    acts = iter([fault] * 3)
    provider = Billing(lambda: next(acts, "ok"))
    facts = run(llm(), provider=provider, prices=PRICES, retries=0)
    assert (facts["failed"], facts["cost_usd"]) == (3, pytest.approx(17 * CALL_USD))
    assert max(provider.busy_at_arrival[:-16]) == 0 < max(provider.busy_at_arrival)


def test_a_failed_first_call_does_not_let_a_wrong_price_pass_the_cap(stock, run):
    stock(40)

    async def dear(_body):
        await asyncio.sleep(0.002)
        return completion("code", usage={"cost": 1})

    provider = Provider(refusal(400), dear)
    facts = run(llm(), provider=provider, prices=(0, 1), max_cost=2.5)
    assert (facts["cost_usd"], len(provider.requests)) == (2, 3)


def test_a_timeout_with_no_price_ends_a_capped_run(stock, run):
    stock(10)
    provider = Billing(lambda: "timeout")
    facts = run(llm(timeout="20ms"), provider=provider, max_cost=1)
    assert (len(provider.billed), facts["cost_usd"]) == (1, None)
    assert "has no price" in facts["stopped"]


def at_once(lab, config, provider, count, **options):
    def one_run(_):
        with Workbench(lab.store.location, progress=False) as own:
            return own.run(config, transport=provider, **options).to_dict()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one_run, range(count)))


def test_two_runs_at_once_pay_once(lab, stock, tmp_path):
    texts, provider = stock(60), Billing(lambda: "ok")
    config = write_config(tmp_path, config_of(llm(), prices=PRICES))
    runs = at_once(lab, config, provider, 2, concurrency=2)
    assert sorted(text for text, _ in provider.billed) == texts
    assert sum(facts["calls"] for facts in runs) == len(lab.verdicts()) == 60


@pytest.mark.parametrize("seed", range(4))
def test_under_random_faults_concurrent_runs_keep_their_caps(lab, stock, tmp_path, seed):
    rng = random.Random(seed)
    stock(150)
    provider = Billing(lambda: rng.choice([*FREE_FAULTS, *BILLED_FAULTS, *["ok"] * 4]))
    config = write_config(tmp_path, config_of(llm(timeout="50ms"), prices=PRICES))
    cap, count = rng.uniform(10, 30) * CALL_USD, rng.randint(2, 3)

    runs = at_once(lab, config, provider, count, max_cost=cap, concurrency=rng.randint(2, 16))

    assert all(cap - CALL_USD < facts["cost_usd"] <= cap for facts in runs)
    assert count * cap / 2 < provider.bill <= sum(facts["cost_usd"] for facts in runs) + 1e-9


@pytest.mark.slow
def test_another_writer_does_not_lengthen_the_calls(lab, stock, run):
    stock(9)
    locked_for, delays = 1.5, iter([0, 0.01, *[0.1] * 7])

    def hold_the_store(is_held):
        with closing(sqlite3.connect(lab.store.path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            is_held.set()
            time.sleep(locked_for)

    async def reply(_body):
        if (delay := next(delays)) == 0.01:
            threading.Thread(target=hold_the_store, args=[is_held := threading.Event()]).start()
            is_held.wait()
        await asyncio.sleep(delay)
        return "code"

    facts = run(llm(timeout="1200ms"), provider=Provider(reply))
    assert (facts["failed"], facts["verdicts"]) == (0, 9)
    assert lab.verdicts()["latency_ms"].max() < 1000
