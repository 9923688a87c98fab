"""A store that this user cannot write to opens for reading, and is left as it was."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.cli.test_every_command import COMMANDS, router, topics, traffic
from tests.conftest import ROOT
from tests.formats.test_formats import HERE, expected, unpacked
from tests.support import write_config, write_rows

# File modes bind root only once it has given up its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
pytestmark = pytest.mark.skipif(
    bool(UNPRIVILEGED) and not shutil.which("setpriv"), reason="root needs setpriv for this"
)
PROGRAM = f"""
import json, shlex, sys
import httpx
sys.path.append({str(ROOT)!r})
from routelab import Workbench
from tests.support import cli
calls = []
provider = httpx.MockTransport(lambda request: calls.append(1) or httpx.Response(400))
def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return repr(error)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""
WRITE = {
    "discover": COMMANDS["discover"],
    "queue": COMMANDS["queue"],
    "run": COMMANDS["run"],
    "rename": COMMANDS["rename"],
    "forget": COMMANDS["forget"],
    "import": "import rows.jsonl",
    "serve": "serve --config router.yaml --port 0",
}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Evaluates an expression in a process that file modes bind."""
    folder = tmp_path_factory.mktemp("reader")
    write_config(folder, router(topics(3)))
    write_rows(folder / "rows.jsonl", traffic(topics(3)))
    (folder / "tmp").mkdir()
    with subprocess.Popen(
        [*UNPRIVILEGED, sys.executable, "-c", PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
    ) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        evaluate.folder = folder
        yield evaluate


def command(reader, line, store):
    return reader(f"vars(cli(*shlex.split({line!r}), '--store', {str(store)!r}))")


def lock(folder, files=0o400, itself=0o500):
    for file in folder.iterdir():
        file.chmod(files)
    folder.chmod(itself)
    return contents(folder)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def store(lab, tmp_path, reader):
    lab.import_(reader.folder / "rows.jsonl")
    lab.close()
    return lab.store.path


@pytest.mark.slow
def test_every_command_reads_or_says_that_it_cannot_write(reader, store):
    before = lock(store.parent)
    for name, line in (COMMANDS | WRITE).items():
        ran = command(reader, line, store)
        if name in WRITE:
            assert (ran["code"], "is read-only" in ran["err"]) == (2, True), (name, ran)
        else:
            assert ran["code"] == 0, (name, ran)
    assert contents(store.parent) == before


def test_no_call_is_paid_for_that_could_not_be_stored(reader, store):
    lock(store.parent)
    run = f"Workbench({str(store)!r}).run, 'router.yaml', 'llm', transport=provider"
    assert "is read-only" in reader(f"error_of({run})")
    assert reader("calls") == []


@pytest.mark.parametrize(("files", "folder"), [(0o600, 0o500), (0o400, 0o700)])
def test_a_read_only_file_or_folder_alone(reader, store, files, folder):
    before = lock(store.parent, files, folder)
    assert reader(f"len(Workbench({str(store)!r}).verdicts())") == 120
    assert "is read-only" in command(reader, WRITE["import"], store)["err"]
    assert contents(store.parent) == before


@pytest.mark.parametrize("log", [(), ("-wal",), ("-wal", "-shm")], ids=str)
@pytest.mark.parametrize("released", [True, False])
def test_rows_in_the_log_are_read_in_any_format(reader, store, tmp_path, released, log):
    rows = len(expected(HERE / "store-0001")["verdicts"]) if released else 120
    if released:
        store = unpacked(HERE / "store-0001", tmp_path)
    (mount := tmp_path / "mount").mkdir()
    with closing(sqlite3.connect(store, isolation_level=None)) as writer:
        writer.execute("UPDATE items SET session = 'in the log'")
        for ending in ("", *log):
            shutil.copy(f"{store}{ending}", mount)
    before = lock(mount)

    sessions = reader(f"list(Workbench({str(mount / store.name)!r}).verdicts()['session'])")

    assert len(sessions) == rows
    assert sessions.count("in the log") == (rows if log else 0)
    assert command(reader, "compare", mount / store.name)["code"] == 0
    assert contents(mount) == before
    assert not list((reader.folder / "tmp").iterdir())


def test_a_log_that_cannot_be_read_is_an_error(reader, store, tmp_path):
    (mount := tmp_path / "mount").mkdir()
    with closing(sqlite3.connect(store, isolation_level=None)) as writer:
        writer.execute("UPDATE items SET session = 'in the log'")
        for ending in ("", "-wal"):
            shutil.copy(f"{store}{ending}", mount)
    lock(mount)
    (mount / "store.db-wal").chmod(0)
    ran = command(reader, "status", mount / store.name)
    assert (ran["code"], "store.db-wal" in ran["err"]) == (2, True)


@pytest.mark.parametrize("released", [True, False])
def test_an_open_workbench_sees_what_the_owner_writes_later(reader, store, tmp_path, released):
    if released:
        unpacked(HERE / "store-0001", tmp_path)
    lock(tmp_path)
    sessions = "list(lab.verdicts()['session'])"
    assert "later" not in reader(f"(lab := Workbench({str(store)!r})) and {sessions}")
    lock(tmp_path, 0o600, 0o700)
    with closing(sqlite3.connect(store, isolation_level=None)) as writer:
        writer.execute("UPDATE items SET session = 'later'")
        for path, mode in [*((file, 0o400) for file in tmp_path.iterdir()), (tmp_path, 0o500)]:
            path.chmod(mode)
        assert set(reader(sessions)) == {"later"}
