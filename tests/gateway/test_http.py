"""The endings that a real server takes half a minute, or a fault of its own, to reach."""

import asyncio
import threading

import pytest

from routelab import Router
from routelab.classifiers.askers import live_asker
from routelab.core.request import Request
from routelab.gateway.http import EVENTS, App
from routelab.gateway.shadows import serving_asker
from routelab.learn.model import LocalModel
from tests.gateway.configs import local
from tests.support import write_config


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [(asyncio.CancelledError, 503, b"shutting down"), (KeyError, 500, b"its log")],
)
def test_a_request_that_cannot_finish_says_why(streaming, ending, status, said):
    sent, app = [], App()

    async def handle(exchange):
        await exchange.json()
        if streaming:
            await exchange.begin(200, EVENTS, ())
        raise ending

    async def receive():
        return {"type": "http.request", "body": b"{}"}

    async def send(message):
        sent.append(message)

    app.routes = {"/x": ("POST", handle)}
    asyncio.run(app({"type": "http", "method": "POST", "path": "/x", "headers": []}, receive, send))

    head, body = sent
    assert (head["status"], body["more_body"]) == (200 if streaming else status, False)
    assert said in body["body"]
    assert body["body"].startswith(b"data: ") == streaming


def test_the_loop_runs_on_while_an_encoder_does(tmp_path, config, topic_model, monkeypatch):
    path = write_config(tmp_path, config | {"classifiers": [local(topic_model)]})
    classifier = Router.from_config(path).stack.classifiers["local"]
    loop_ran, classify = threading.Event(), LocalModel.classify_axes
    monkeypatch.setattr(LocalModel, "classify_quickly", lambda *_: None)
    monkeypatch.setattr(
        LocalModel, "classify_axes", lambda *it: loop_ran.wait(10) and classify(*it)
    )

    async def ask():
        asyncio.get_running_loop().call_soon(loop_ran.set)
        return await serving_asker(live_asker(None, 0), ()).ask(
            classifier, Request.from_text("unit test")
        )

    assert asyncio.run(ask()).verdicts[0].value == "code"
