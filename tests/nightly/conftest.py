import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.nightly.simulated import day
from tests.support import cli, write_config, write_rows


@pytest.fixture
def nightly(lab, tmp_path):
    """Runs a job with these keys for a night, from some other folder, and gives what it printed."""

    def run(number, *options, **keys):
        job = write_config(tmp_path, {"store": "store.db", "notebooks": []} | keys, "nightly.yaml")
        ran = cli("nightly", job, "--date", day(number), "--json", *options)
        assert ran.out, ran.err
        said = json.loads(ran.out)
        assert ran.code == said["exit_code"]
        return said

    return run


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/HOOKSECRET"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stock(lab, tmp_path):
    return lambda *nights: lab.import_(
        write_rows(tmp_path / "rows.jsonl", [row for night in nights for row in night])
    )
