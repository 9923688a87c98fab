"""A chat provider on loopback, for what a mock transport cannot show."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.classifiers.fakes import completion, text_of

PATIENCE = 120


class Upstream(ThreadingHTTPServer):
    """Answers `allowed` calls, and leaves the rest hanging.

    `reply` takes a call's text, and gives the status, the headers and the body.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.reply = lambda text: (200, {}, completion("code"))
        self.allowed = float("inf")
        self.answered, self.hanging, self.arrivals = [], [], []
        self.connections = set()
        self.changed = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reply_to(self, request):
        return self.reply(text_of(request))

    def wait_until_hanging(self, count):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.hanging) >= count, PATIENCE)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text = text_of(request)
        with server.changed:
            hangs = len(server.answered) >= server.allowed
            (server.hanging if hangs else server.answered).append(text)
            server.arrivals.append(time.monotonic())
            server.connections.add(self.client_address)
            server.changed.notify_all()
        if hangs:
            self.rfile.read()
            self.close_connection = True
            return
        status, headers, body = server.reply_to(request)
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"content-length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
