"""Providers behind TLS and behind a proxy, all on loopback, with certificates made here."""

import asyncio
import base64
import gzip
import json
import os
import select
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import trustme

from routelab.core.errors import ConfigError
from routelab.gateway import upstream
from routelab.providers.transport import TransportError
from tests.gateway.configs import KEYS, base_config
from tests.gateway.provider import Provider
from tests.gateway.servers import Gateway, chat_body

KEY = {"authorization": "Bearer sk-the-key"}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    authority, bundle = trustme.CA(), tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(bundle)
    certificates = {
        "good": authority.issue_cert("127.0.0.1"),
        "misnamed": authority.issue_cert("other.example"),
        "unknown": trustme.CA().issue_cert("127.0.0.1"),
    }
    with ExitStack() as stack:
        providers = {}
        for name, certificate in certificates.items():
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            providers[name] = stack.enter_context(closing(Provider(tls=context)))
        yield SimpleNamespace(bundle=str(bundle), **providers)


@pytest.fixture(autouse=True)
def environment(monkeypatch, tls):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "SSL_CERT_DIR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", tls.bundle)
    tls.good.reset()
    upstream._address_and_proxy.cache_clear()
    yield
    upstream._address_and_proxy.cache_clear()


@pytest.fixture
def proxy(tls):
    """Tunnels every connection to the good provider, and keeps what it was told."""
    heads = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(65536).decode())
            port = int(tls.good.url.rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port)) as far:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(address=f"127.0.0.1:{server.server_address[1]}", heads=heads)
        server.shutdown()


async def send(url, headers=KEY, **options):
    client, body = upstream.Upstream(), json.dumps(chat_body("hello")).encode()
    try:
        return await client.post(f"{url}/a/v1/chat/completions", headers, body, **options)
    finally:
        await client.close()


def post(url, headers=KEY):
    return asyncio.run(send(url, headers, seconds=60))


@pytest.mark.slow
def test_the_gateway_sends_a_key_only_to_a_provider_with_a_good_certificate(tmp_path, tls):
    with Gateway(tmp_path, base_config(tls.good.url)) as gateway:
        assert "small heard hello" in gateway.chat("hello").text
        assert gateway.chat("hello", stream=True).text.endswith("data: [DONE]\n\n")
        assert [call.headers["authorization"] for call in tls.good.calls] == [
            f"Bearer {KEYS['a']}"
        ] * 2
        assert len({call.connection for call in tls.good.calls}) == 1

        for impostor in (tls.misnamed, tls.unknown):
            gateway.use(base_config(impostor.url))
            for streamed in (False, True):
                reply = gateway.chat("hello", stream=streamed)
                assert reply.status_code == 502
                assert "its certificate is not trusted" in reply.text
            assert not impostor.calls
        assert "Traceback" not in gateway.log


def test_a_private_authority_is_not_trusted_unless_it_is_named(tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(TransportError, match="certificate") as raised:
        post(tls.good.url)

    assert (raised.value.sent, raised.value.transient, len(tls.good.calls)) == (False, False, 0)


@pytest.mark.parametrize("exists", [False, True])
def test_a_bad_bundle_is_refused_at_the_start(tmp_path, monkeypatch, exists):
    if exists:
        (tmp_path / "ca.pem").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with pytest.raises(ConfigError, match=r"SSL_CERT_FILE is .*ca\.pem"):
        upstream.Upstream()


@pytest.mark.parametrize(
    ("variable", "scheme"),
    [("HTTPS_PROXY", "http://"), ("https_proxy", ""), ("ALL_PROXY", "http://")],
)
def test_a_proxy_gets_its_own_password_and_never_the_key(tls, proxy, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, f"{scheme}me:secret@{proxy.address}")

    assert post(tls.good.url).status == 200
    (head,), (call,) = proxy.heads, tls.good.calls
    assert head.startswith(f"CONNECT {tls.good.url.removeprefix('https://')} ")
    assert base64.b64encode(b"me:secret").decode() in head and "sk-the-key" not in head
    assert "proxy-authorization" not in call.headers


@pytest.mark.parametrize("exempt", ["127.0.0.1", "a.example, 127.0.0.0/8", "*"])
def test_no_proxy_exempts_a_host(tls, proxy, monkeypatch, exempt):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
    monkeypatch.setenv("NO_PROXY", exempt)

    assert (post(tls.good.url).status, proxy.heads) == (200, [])


def test_a_socks_proxy_is_refused_and_not_bypassed(tls, proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
    with pytest.raises(TransportError, match="the proxy must be http"):
        post(tls.good.url)

    assert not tls.good.calls and not proxy.heads


@pytest.mark.parametrize(("headers", "sent"), [(KEY, KEY["authorization"]), ({}, "Basic bWU6cHc=")])
def test_a_password_in_the_url_is_sent_unless_there_is_a_key(tls, headers, sent):
    post(tls.good.url.replace("://", "://me:pw@"), headers)

    assert tls.good.calls[0].headers["authorization"] == sent


def answered_with(raw, **options):
    async def answer(reader, writer):
        await reader.readuntil(b"50}")
        writer.write(raw)
        writer.close()

    async def call():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            return await send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", **options)

    return asyncio.run(call())


@pytest.mark.parametrize(("limit", "body"), [(5000, b"x" * 5000), (4999, None)], ids=["at", "over"])
def test_the_limit_on_a_reply_counts_its_bytes_after_decompression(limit, body):
    packed = gzip.compress(b"x" * 5000)
    head = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(packed)

    assert answered_with(head + packed, limit=limit).body == body


@pytest.mark.parametrize(
    "raw",
    [
        b"not HTTP at all\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nnot a size\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 8\r\n\r\nnot gzip",
    ],
)
def test_a_garbled_reply_is_transient_and_may_be_billed(raw):
    with pytest.raises(TransportError) as raised:
        answered_with(raw, seconds=30)

    assert (raised.value.transient, raised.value.sent) == (True, True)
