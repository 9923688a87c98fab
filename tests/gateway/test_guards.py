"""Who is let in, the limits, and input that is merely odd."""

import gzip
import json
import socket

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from routelab.core.request import MAX_BODY_BYTES
from routelab.gateway.access import is_loopback
from tests.gateway.configs import teacher
from tests.gateway.servers import ADMIN_KEY, chat_body
from tests.support import cli, write_config

CHAT = "/v1/chat/completions"
PACKERS = {"gzip": lambda it: gzip.compress(it, 1), "zstd": zstandard.compress}


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example"},
        {"origin": "null"},
        {"host": "page.example"},
        {"host": "127.0.0.1.page.example:80"},
    ],
)
def test_a_web_page_cannot_spend_through_an_open_gateway(gateway, provider, headers):
    before = gateway.metric("denied_total", status="403")

    assert gateway.chat("hi", headers=headers).status_code == 403
    assert gateway.http.get("/v1/models", headers=headers).status_code == 403
    assert not provider.calls
    assert gateway.metric("denied_total", status="403") == before + 2


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["localhost", "LOCALHOST:80", "127.0.0.1:8", "[::1]:8080", "::1"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "localhost.example", "[::2]:1", "["]))


def test_client_keys_guard_all_but_health_and_are_no_admin_keys(gateway, config, provider):
    gateway.use(config | {"server": {"client_keys": {"ci": "key-of-ci"}}})
    ours = {"authorization": "Bearer key-of-ci"}

    for headers in (
        {},
        {"x-api-key": "key-of-c"},
        {"x-api-key": ADMIN_KEY},
        {"authorization": "Basic key-of-ci"},
    ):
        assert gateway.chat("hi", headers=headers).status_code == 401
    assert not provider.calls
    assert [gateway.http.get(it).status_code for it in ("/health", "/metrics", "/v1/models")] == [
        200,
        401,
        401,
    ]
    assert gateway.http.post("/admin/reload", headers=ours).status_code == 401
    assert (
        gateway.chat("hi", path="/v1/messages", headers={"x-api-key": "key-of-ci"}).status_code
        == 200
    )
    assert json.loads(gateway.row(gateway.chat("hi", headers=ours))["facts"])["client"] == "ci"
    assert "key-of-ci" not in str(provider.calls) + gateway.log
    assert b"key-of-ci" not in gateway.store_bytes()


def test_admin_calls_need_their_key_even_on_loopback(gateway):
    assert gateway.http.post("/admin/reload").status_code == 401
    assert (
        gateway.http.post("/admin/cooldowns/clear", headers={"x-api-key": "guess"}).status_code
        == 401
    )


@pytest.mark.parametrize(
    ("change", "arguments", "said"),
    [
        ({}, ["--host", "0.0.0.0"], "needs client keys"),
        ({"server": {"client_keys": {"ci": "${NO_SUCH_KEY}"}}}, [], "NO_SUCH_KEY"),
        (
            {"server": {"client_keys": {"ci": "same"}}, "admin": {"key": "same"}},
            [],
            "value of its own",
        ),
        ({"routers": 5}, [], "routers"),
        ({}, ["--workers", 0], "--workers"),
        ({}, ["--port", 70000], "Cannot listen"),
        ({}, ["--model", "m"], "either"),
        ({}, ["--axis", "x"], "go with --model"),
    ],
)
def test_a_bad_setup_never_opens_a_port(tmp_path, monkeypatch, config, change, arguments, said):
    monkeypatch.delenv("ROUTELAB_CLIENT_KEY", raising=False)
    path = write_config(tmp_path, config | change)

    ran = cli("serve", "--config", path, "--store", tmp_path / "s.db", "--port", -1, *arguments)

    assert ran.code == 2
    assert said in ran.err


def test_a_file_that_is_no_store_is_left_alone(tmp_path, config):
    (theirs := tmp_path / "theirs.db").write_text("precious")
    config["storage"]["path"] = str(theirs)

    ran = cli("serve", "--config", write_config(tmp_path, config), "--port", -1)

    assert (ran.code, theirs.read_text()) == (2, "precious")
    assert "not a routelab store" in ran.err


@pytest.mark.parametrize("encoding", PACKERS)
def test_packed_bodies_are_read_up_to_the_limit(gateway, encoding):
    def post(content):
        return gateway.http.post(CHAT, content=content, headers={"content-encoding": encoding})

    body, pack = json.dumps(chat_body("packed")).encode(), PACKERS[encoding]

    assert "heard packed" in post(pack(body)).text
    assert post(pack(body.ljust(MAX_BODY_BYTES + 1))).status_code == 413
    assert [post(it).status_code for it in (body, pack(body)[:20], b"")] == [400] * 3


def test_a_body_over_the_limit_is_refused_declared_or_not(gateway):
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as client:
        client.sendall(
            b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9999999999\r\n\r\n"
        )
        assert b" 413 " in client.recv(100)

    reply = gateway.http.post(CHAT, content=(b" " * 2**20 for _ in range(65)))

    assert "64 MiB" in reply.text
    assert gateway.row(reply)["status"] == 413


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"content": b"{"}, 400),
        ({"content": b"\xff\xfe"}, 400),
        ({"content": b"[" * 5000}, 400),
        ({"content": rb'{"messages": [{"role": "user", "content": "\ud83d"}]}'}, 400),
        ({"content": b'{"messages": [], "x": ' + b"[" * 500 + b"]" * 500 + b"}"}, 400),
        ({"json": []}, 400),
        ({"json": {"messages": "hi"}}, 400),
        ({"json": {"messages": [5]}}, 400),
        ({"json": chat_body(5)}, 400),
        ({"json": chat_body("hi", 5)}, 400),
        ({"json": chat_body("hi", "m" * 100_000)}, 400),
        ({"json": chat_body("hi", " " * 100_000)}, 400),
        ({"json": chat_body("hi", "a\0\r\nx-evil: 1")}, 400),
        ({"json": chat_body("hi", reasoning_effort="e" * 100_000)}, 400),
        ({"json": chat_body("hi", stream=True, stream_options=5)}, 400),
        (
            {
                "json": chat_body("hi", "claude"),
                "url": "/v1/messages",
                "headers": {"anthropic-beta": b"\xe9"},
            },
            400,
        ),
        ({"json": chat_body("hi"), "headers": {"x-session-id": "s" * 100_000}}, 431),
        ({"json": chat_body("hi"), "headers": {"content-encoding": "br"}}, 415),
        ({"files": {"request": b"{}"}}, 415),
    ],
    ids=lambda it: "" if isinstance(it, dict) else it,
)
def test_bad_input_gets_a_clear_error_and_a_small_row(gateway, provider, sent, status):
    reply = gateway.http.post(**{"url": CHAT} | sent)

    assert (reply.status_code, len(provider.calls)) == (status, 0)
    assert 10 < len(reply.json()["error"]["message"]) < 1000
    assert "x-evil" not in reply.headers


def test_wrong_paths_and_methods(gateway):
    assert CHAT in gateway.http.get("/v1/nothing").json()["error"]["message"]
    assert gateway.http.get(CHAT).headers["allow"] == "POST"


def test_odd_names_are_served_and_recorded_with_everyone_elses(gateway, config):
    config["aliases"]["auto"]["affinity"] = {"trigger": "new_session"}
    config["routing"] = {"pass_through": "a", "task_axis": "domain"}
    config["classifiers"].append(teacher())
    gateway.use(config)

    odd = [
        gateway.chat("nul\0in text"),
        gateway.chat("hi", "x\0\r\nx-evil: 1 ☃"),
        gateway.chat("hi", headers={"x-codex-turn-metadata": r'{"session_id": "\ud83d"}'}),
        gateway.chat("hi", headers={"x-session-id": b"\xff\xfe", "x-application": "p" * 50_000}),
        gateway.chat("hi", user="u" * 1_000_000),
        gateway.chat("hi", task_type="a label of my own"),
        gateway.chat("an ordinary one"),
    ]

    rows = [gateway.row(it) for it in odd]
    assert [it["status"] for it in rows] == [200] * len(odd)
    assert max(len(it["facts"]) for it in rows) < 2000
    assert (rows[0]["text"], rows[1]["served_model"]) == ("nul\0in text", "x\0\r\nx-evil: 1 ☃")
    assert "x-evil" not in odd[1].headers
    assert "x-evil" not in gateway.http.get("/metrics").text
    assert not gateway.query("SELECT * FROM label_names WHERE name = 'a label of my own'")


WORDS = "role user assistant system tool content type text image_url image source "
WORDS += "tool_use tool_result function name id tool_calls"
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(-1e300, 1e300)
    | st.sampled_from([*WORDS.split(), "", "\0"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
FIELDS = "system tools tool_choice stream stream_options max_tokens n provider user task_type "
FIELDS += "thinking output_config response_format stop metadata"
TURNS = st.lists(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["user", "assistant", "tool", "system"]), "content": JSON}
    )
    | JSON,
    max_size=2,
)


@pytest.mark.slow
def test_no_shape_of_body_is_a_fault_of_ours(gateway, config):
    config["routing"] = {"pass_through": "a", "cache": {}}
    config["session_affinity"] = {"enabled": True}
    gateway.use(config)

    @settings(max_examples=120, suppress_health_check=list(HealthCheck))
    @given(
        st.sampled_from([CHAT, "/v1/messages"]),
        st.sampled_from(["auto", "small", "claude", "other"]),
        TURNS,
        st.dictionaries(st.sampled_from(FIELDS.split()), JSON, max_size=3),
    )
    def send(path, model, turns, fields):
        body = chat_body("hi", model) | fields
        body["messages"] += turns
        reply = gateway.http.post(path, json=body)
        assert reply.status_code in (200, 400), reply.text

    send()
    gateway.settle()
