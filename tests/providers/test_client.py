import asyncio
import email.utils
import time
from types import SimpleNamespace

import httpx
import pytest

from routelab.config.schema import Provider as Settings
from routelab.core.errors import CredentialError
from routelab.providers import client as client_module
from routelab.providers.client import Client, WaitTooLongError, retry_after
from routelab.providers.targets import Target
from routelab.providers.transport import HttpxTransport
from routelab.providers.wire import build_call, error_text, headers_for
from tests.classifiers.fakes import KEY, Provider, refusal


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses that the client takes, on a clock that only they move."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    clock = SimpleNamespace(**vars(time) | {"monotonic": lambda: 1 + sum(taken)})
    monkeypatch.setattr(client_module, "time", clock)
    monkeypatch.setattr(
        client_module, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep})
    )
    return taken


def settings(**fields):
    return Settings(**{"type": "openai", "endpoint": "http://127.0.0.1/v1", "key": KEY} | fields)


def send(client, **fields):
    target = Target("p", settings(**fields), "m", None, {})
    call = build_call(target, "", {}, {})
    return asyncio.run(client.send([target], lambda _: call, lambda it: it.error is None, 10))


def patient(provider, retries=3):
    return Client(HttpxTransport(provider), retries=retries, patient=True)


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        *((refusal(status), 4) for status in (408, 429, 500, 529)),
        *((refusal(status), 1) for status in (302, 400, 404, 422, 501)),
        (refusal(403, "input was flagged"), 1),
        (refusal(400, "cannot classify: invalid API key, what does it mean?"), 1),
        (httpx.ConnectError("refused"), 4),
        ({"error": {"code": 502, "message": "upstream"}}, 4),
        ({"error": {"message": "odd"}}, 1),
    ],
)
def test_only_passing_faults_are_retried_with_growing_pauses(waits, fault, tries):
    attempts = send(patient(Provider(fault)))
    assert [it.replied for it in attempts] == [False] * tries
    for wait, most in zip(waits, [0.5, 1, 2][: tries - 1], strict=True):
        assert 0.75 * most <= wait <= most


def test_retry_after_replaces_the_backoff_and_is_no_part_of_the_deadline(waits):
    attempts = send(patient(Provider(refusal(429, retry_after="120"), "code")))
    assert (waits, attempts[-1].replied) == ([120], True)


def test_a_pause_holds_back_the_next_call_too(waits):
    client = patient(Provider(refusal(429, retry_after="7"), "code"), retries=0)
    assert [send(client)[0].replied, send(client)[0].replied, waits] == [False, True, [7]]


def test_a_request_that_someone_waits_for_never_pauses(waits):
    client = Client(HttpxTransport(Provider(refusal(429, retry_after="7"))))
    assert [len(send(client)), len(send(client)), waits] == [1, 1, []]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Sat, 01 Jan 2000 00:00:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


def test_retry_after_as_a_date():
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    assert retry_after({"retry-after": date}) == pytest.approx(100, abs=10)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        *((refusal(status, f"bad {KEY}"), CredentialError) for status in (401, 402, 403)),
        (httpx.Response(429, json={"error": {"code": "insufficient_quota"}}), CredentialError),
        (httpx.Response(400, json=[{"error": {"message": "API key not valid."}}]), CredentialError),
        (refusal(400, "Your credit balance is too low"), CredentialError),
        (refusal(429, retry_after="3600"), WaitTooLongError),
    ],
)
def test_a_batch_sends_nothing_more_once_no_call_can_succeed(reply, error):
    client = patient(provider := Provider(reply, "code"))
    for _ in range(2):
        with pytest.raises(error) as raised:
            send(client)
        assert KEY not in str(raised.value)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("key", "words"), [("${NO_SUCH}", "NO_SUCH"), ("ab\ncd", "line break")])
def test_a_key_that_cannot_be_sent_is_named_without_a_call(key, words):
    with pytest.raises(CredentialError, match=words):
        send(patient(provider := Provider()), key=key)
    assert provider.requests == []


def test_secrets_that_a_provider_quotes_are_removed():
    reply = refusal(400, f"{KEY} header-secret url-secret")
    fields = {"headers": {"x-token": "header-secret"}, "endpoint": "http://127.0.0.1/?k=url-secret"}
    assert send(patient(Provider(reply)), **fields)[0].error == "HTTP 400:" + " [redacted]" * 3


def test_a_provider_s_own_headers_come_last():
    assert headers_for(settings(headers={"Authorization": "Basic x"}))["authorization"] == "Basic x"
    assert "authorization" not in headers_for(settings(key=""))


@pytest.mark.parametrize(
    "reply",
    [
        {"error": "why"},
        {"error": {"message": "why"}},
        {"message": "why"},
        {"detail": "why"},
        {"detail": {"error_type": "why"}},
        {"detail": [{"msg": "why", "input": "the prompt"}]},
    ],
)
def test_an_error_s_words_are_found_in_each_format(reply):
    assert error_text(reply) == "why"
