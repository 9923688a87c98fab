"""Real server processes on loopback, for the tests and the benchmarks."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

ADMIN_KEY = "the-admin-key"
PEERS_VARIABLE = "ROUTELAB_PEERS_PYTHON"
_PATIENCE = 120
_SWITCHYARD = """
import signal, sys
from switchyard_rust.server import Server
server = Server(sys.argv[1])
print("Serving at", server.base_url, flush=True)
signal.pause()
"""


def eventually(check, seconds=_PATIENCE):
    """The first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def peers_python():
    """A Python that has nemo-switchyard: the one that the variable names, else the one on PATH."""
    if named := os.environ.get(PEERS_VARIABLE):
        return named
    found = shutil.which("python3")
    has_it = (
        found
        and not subprocess.run(
            [found, "-c", "import switchyard_rust"], capture_output=True
        ).returncode
    )
    return found if has_it else None


class Process:
    """A server that prints its address."""

    def __init__(self, folder, command, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._log = folder, folder / "log.txt"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                start_new_session=True,
            )
        self.http = httpx.Client(timeout=_PATIENCE, trust_env=False, verify=False)
        try:
            self.url = self.http.base_url = eventually(self._address)
        except BaseException:
            self.close()
            raise

    def _address(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"(?:Serving.* at|running on) (http://[\d.]+:\d+)\s", self.log)
        return found and found[1]

    @property
    def log(self):
        return self._log.read_text()

    def tree(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def stop(self):
        self.process.terminate()
        return self.process.wait(_PATIENCE)

    def close(self):
        self.http.close()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def switchyard(folder, toml):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "switchyard.toml").write_text(toml)
    return Process(folder, [peers_python(), "-c", _SWITCHYARD, folder / "switchyard.toml"])


class Server(Process):
    """`routelab serve`."""

    def __init__(self, folder, *arguments, env=None):
        command = [Path(sys.executable).with_name("routelab"), "serve", "--port", 0, *arguments]
        super().__init__(folder, command, {"ROUTELAB_ADMIN_KEY": ADMIN_KEY} | (env or {}))
        self.health()

    def health(self):
        return self.http.get("/health").json()

    def admin(self, path):
        return self.http.post(f"/admin/{path}", headers={"x-api-key": ADMIN_KEY})

    def metric(self, name, **labels):
        text = self.http.get("/metrics", headers={"x-api-key": ADMIN_KEY}).text
        samples = [it for family in text_string_to_metric_families(text) for it in family.samples]
        return sum(
            it.value
            for it in samples
            if it.name == f"routelab_{name}" and labels.items() <= it.labels.items()
        )


class Gateway(Server):
    def __init__(self, folder, config, *arguments, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.config, self.store = folder / "router.yaml", folder / "store.db"
        self.write(config)
        super().__init__(
            folder, "--config", self.config, "--store", self.store, *arguments, env=env
        )

    def write(self, config):
        draft = self.config.with_suffix(".new")
        draft.write_text(
            config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        )
        draft.replace(self.config)

    def use(self, config):
        self.write(config)
        reply = self.admin("reload/force")
        assert reply.status_code == 200, reply.text

    def chat(self, text, model="auto", path="/v1/chat/completions", headers=None, **fields):
        return self.http.post(path, json=chat_body(text, model, **fields), headers=headers)

    def settle(self):
        """Wait until every finished request is in the store."""
        eventually(lambda: not self.health()["rows_waiting"])

    def query(self, sql, *parameters):
        with closing(sqlite3.connect(self.store)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(it) for it in connection.execute(sql, parameters)]

    def row(self, reply):
        """What the store holds about the request that got this reply."""
        sql = (
            "SELECT requests.*, session, body AS text FROM items JOIN requests ON item_id = items.id "
            "LEFT JOIN texts ON texts.id = text_id WHERE external_id = ?"
        )
        return eventually(lambda: self.query(sql, reply.headers["x-routelab-request-id"]))[0]

    def store_bytes(self):
        return b"".join(it.read_bytes() for it in self.folder.glob("store.db*"))


def chat_body(text, model="auto", **fields):
    return {
        "model": model,
        "messages": [{"role": "user", "content": text}],
        "max_tokens": 50,
    } | fields
