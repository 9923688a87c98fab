"""Every command, given too little data, too many labels, hostile text and wrong paths."""

import csv
import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.main import get_command

from routelab import Workbench
from routelab.cli import app
from routelab.core.locations import shipped
from routelab.core.wording import printable
from routelab.lab.results.result import Result
from tests.support import cli, write_config, write_rows

pytestmark = pytest.mark.filterwarnings("error")

HOSTILE = (
    "<script>alert(1)</script>",
    r"$\frac{$ and $x^$",
    "\x1b[2J\x1b]0;title\x07[bold]red[/]",
    '=HYPERLINK("x")',
    "nul\x00 {0} %s \u202e日本",
)
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")

# In an order in which each finds what it needs, and those that change the store come last.
COMMANDS = {
    "status": "status",
    "export verdicts": "export verdicts verdicts.csv",
    "export labels": "export labels labels.parquet",
    "compare": "compare",
    "compare by label": "compare --by label",
    "items": "items --search item",
    "calibration": "calibration",
    "audit": "audit --config router.yaml",
    "patterns": "audit --pattern item",
    "threshold": "tune threshold --max-error 0.4 --config router.yaml",
    "cascade": "tune cascade",
    "routes": "tune routes --config router.yaml",
    "rubric": "tune rubric --config router.yaml",
    "correction": "tune calibration --classifier llm --config router.yaml",
    "replay": "replay --config router.yaml --trust-names",
    "recommend": "recommend --config router.yaml --encoder none",
    "agreement": "agreement",
    "discover": "discover --encoder none",
    "watch": "watch --date latest",
    "propose": "policy propose --config router.yaml",
    "approve": "policy approve --config router.yaml --by me",
    "show": "policy show --config router.yaml",
    "revert": "policy revert --config router.yaml --by me",
    "train": "train --out model --encoder none",
    "price": "run --config router.yaml --dry-run",
    "queue": "label --export queue.csv --size 2",
    "run": "run --config router.yaml --classifier keywords",
    "rename": "label --rename topic0=first",
    "forget": "forget --session s1",
}
KEYS = {
    "import": {"": "items verdicts labels skipped"},
    "compare": {
        "classifiers": "classifier type n accuracy accuracy_low accuracy_high macro_f1 failed",
        "pairs": "a b n agreement difference low high p_value",
    },
    "calibration": {"classifiers": "classifier n ece auroc brier nll"},
    "threshold": {"": "threshold coverage error_bound"},
    "route": {"": "status provider model fallbacks decided_by signals explanation"},
}
NEED_NO_STORE = {"propose", "approve", "show", "revert"}
NEED_SOME_LABELS = {"cascade", "routes", "rubric"}
NEED_A_LABEL = {*NEED_SOME_LABELS, "train"}


def topics(count):
    return [f"topic{number}" for number in range(count)]


def traffic(labels, size=60, classifiers=("llm", "decisions"), labelled=range(1000), texts=("",)):
    """Each classifier is wrong on a different fifth of the items, and less sure there."""
    start = datetime.now(UTC) - timedelta(days=4)
    for number in range(size):
        label = labels[number % len(labels)]
        item = {
            "id": f"i{number}",
            "text": f"{texts[number % len(texts)]} item {number} is about {label}",
            "session": f"s{number}",
            "timestamp": (start + timedelta(days=3) * number / size).isoformat(),
            "label": label if number in labelled else None,
        }
        for shift, name in enumerate(classifiers):
            wrong = (number // len(labels) + number + shift) % 5 == 0
            yield item | {
                "classifier": name,
                "type": "decisions" if shift else "llm",
                "verdict": labels[(number + wrong) % len(labels)],
                "confidence": 0.9 - 0.3 * wrong + number % 9 / 100,
                "latency_ms": 100 + 300 * shift,
                "cost_usd": 0.001 / (1 + shift),
            }


def router(labels):
    models = {"small": ("light", 1), "large": ("premium", 10)}
    return {
        "providers": {
            "main": {"type": "openai", "endpoint": "https://main.example/v1", "models": [*models]}
        },
        "model_catalog": [
            {"provider": "main", "model": model, "tier": tier}
            | {"input_cost_per_mtok": price, "output_cost_per_mtok": price}
            for model, (tier, price) in models.items()
        ],
        "aliases": {"strong": {"type": "pinned", "provider": "main", "model": "large"}},
        "classifiers": [
            {"name": "keywords", "type": "heuristic", "axis": "domain"}
            | {"config": {"keywords": {labels[0]: ["item 1"]}}},
            {"name": "llm", "type": "llm", "axis": "domain", "only_if_unset": True}
            | {"config": {"model": "small", "labels": labels}},
        ],
        "routers": [
            {"name": "rules", "type": "policy"}
            | {"config": {"rules": [{"when": {"domain": labels[0]}, "target": "strong"}]}},
            {"name": "default", "type": "simple"}
            | {"config": {"default_provider": "main", "default_model": "small"}},
        ],
        "routing": {"task_axis": "domain", "automatic": {"mode": "ai"}},
    }


# The labels of the config, the rows of the store, and the commands that refuse.
WORLDS = {
    "no store": (topics(3), None, COMMANDS.keys() - NEED_NO_STORE - {"status"}),
    "an empty store": (
        topics(3),
        [],
        {*NEED_A_LABEL, "threshold", "correction", "replay", "recommend", "discover", "rename"},
    ),
    "no labels": (topics(3), traffic(topics(3), labelled=()), NEED_A_LABEL),
    "one labelled item": (topics(3), traffic(topics(3), labelled=[0]), NEED_SOME_LABELS),
    "one label name": (topics(3), traffic(topics(1)), set()),
    "one classifier": (topics(3), traffic(topics(3), classifiers=["llm"]), {"cascade"}),
    "150 labels": (topics(150), traffic(topics(150), 320, labelled=range(300)), set()),
    "hostile text": (
        [*HOSTILE, "topic0"],
        traffic([*HOSTILE, "topic0"], 90, ("llm", "".join(HOSTILE)), range(80), HOSTILE),
        set(),
    ),
}


def ask(command, *more, **options):
    """Run a command. It answers, or else it exits 2 with one message; no text drives the terminal."""
    ran = cli(*shlex.split(command), *more, **options)
    assert not CONTROL.search(ran.out + ran.err)
    if ran.code:
        assert (ran.code, ran.out) == (2, "")
        assert len(re.findall(r"^\w*Error: \S", ran.err, re.MULTILINE)) == 1, ran.err
        assert "Errno" not in ran.err
    else:
        assert ran.out.strip()
    return ran


def check_json(ran, name):
    document = json.loads(ran.out, parse_constant=lambda it: pytest.fail(f"{it} is not JSON"))
    for part, keys in KEYS.get(name, {}).items():
        for row in document[part] if part else [document]:
            assert set(keys.split()) <= row.keys()
    return document


def check_result(result, render):
    assert isinstance(result.frame, pd.DataFrame)
    assert not re.search(r"\b(nan|inf|None)\b", result.conclusion())
    assert not CONTROL.search(repr(result))
    assert "<script" not in result._repr_html_()
    figure = Figure()
    ax = figure.add_subplot()
    assert result.plot(ax) is ax
    if render:  # Only then is text between dollar signs parsed, and each glyph looked up.
        figure.draw_without_rendering()


SLOW = {"150 labels": pytest.mark.slow, "one label name": pytest.mark.slow}


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=SLOW.get(name, ())) for name in WORLDS]
)
def world(request, tmp_path_factory):
    labels, rows, _ = WORLDS[request.param]
    with chdir(folder := tmp_path_factory.mktemp("world")):
        write_config(folder, router(labels))
        if rows == []:
            with Workbench() as lab, lab.store.write_or_create():
                pass
        elif rows is not None:
            write_rows(folder / "rows.jsonl", rows)
            assert check_json(ask("import rows.jsonl --json"), "import")["verdicts"] >= 60
            assert "Added 0 requests" in ask("import rows.jsonl").out
        yield request.param


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_answers_or_says_what_it_lacks(world, name, tmp_path):
    with chdir(shutil.copytree(".", tmp_path / "copy")):
        as_text = ask(COMMANDS[name])
        assert Workbench().store.exists() == (world != "no store")
    with patch.object(Result, "to_dict", autospec=True, side_effect=Result.to_dict) as printed:
        as_json = ask(COMMANDS[name], "--json")
    assert bool(as_json.code) == (name in WORLDS[world][2]), as_json.err
    if as_json.code:
        assert as_text.err == as_json.err
        return
    assert as_text.out.startswith(printable(check_json(as_json, name)["conclusion"][:20]))
    if name != "items":  # In Python it gives a DataFrame.
        check_result(printed.call_args.args[0], render=world == "hostile text")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Hostile data with a model and a sheet made from it, and paths that are wrong in each way."""
    folder = tmp_path_factory.mktemp("project")
    labels = [*HOSTILE]
    write_rows(folder / "rows.jsonl", traffic(labels, labelled=range(50), texts=HOSTILE))
    write_config(folder, router(labels))
    shutil.copytree(shipped("data/examples/catalog"), folder / "catalog")
    with chdir(folder):
        for command in ("import rows.jsonl", COMMANDS["train"], COMMANDS["queue"]):
            assert ask(command).code == 0
    return folder


@pytest.fixture
def in_project(project, monkeypatch):
    monkeypatch.chdir(project)


@pytest.fixture
def wrong(in_project, tmp_path):
    """Permissions would not stop root, so a loop of links is what cannot be read."""
    paths = {}
    for suffix in ("", ".csv", ".yaml"):
        (folder := tmp_path / f"folder{suffix}").mkdir()
        (folder / "theirs.txt").write_text("Not ours.")
        (loop := tmp_path / f"loop{suffix}").symlink_to(loop)
        (binary := tmp_path / f"binary{suffix}").write_bytes(bytes(range(255, -1, -1)) * 8)
        paths[suffix] = {
            "missing": tmp_path / f"missing\x1b[2J{suffix}",
            "folder": folder,
            "loop": loop,
            "binary": binary,
            "under a file": binary / f"inside{suffix}",
            "too long": tmp_path / f"{'long' * 70}{suffix}",
            "no such home": f"~no-such-user/file{suffix}",
        }
    return paths


READS = [
    "import {.csv}",
    "label --import {.csv}",
    "predict model {.csv}",
    "predict {} rows.jsonl",
    "promote {} --to serving",
    "train --out other --encoder {}",
    "check --config {.yaml}",
    "route hello --config {.yaml}",
    "run --dry-run --config {.yaml}",
    "audit --config {.yaml}",
    "replay --config {.yaml}",
    "replay --config router.yaml --against {.yaml}",
    "tune threshold --config {.yaml}",
    "tune cascade --config {.yaml}",
    "tune calibration --config {.yaml}",
    "recommend --config {.yaml}",
    "train --out other --config {.yaml}",
    "tune routes --config {.yaml}",
    "tune rubric --config {.yaml}",
    "tune rubric --config router.yaml --classifier llm --max-calls 0 --variants {.yaml}",
    "policy propose --config {.yaml}",
    "policy show --config {.yaml}",
    "policy approve --config {.yaml}",
    "policy revert --config {.yaml}",
    "config convert {.yaml}",
    "catalog convert --mapping {.yaml}",
    "catalog convert --mapping catalog/mapping.yaml --config {.yaml}",
    "nightly {.yaml}",
    "accept cost-llm --job {.yaml}",
    "status --store {}",
]
WRITES = [
    "import rows.jsonl --store {}",
    "export verdicts {.csv}",
    "label --size 1 --export {.csv}",
    "train --encoder none --out {}",
    "promote model --to {}",
    "catalog convert --mapping catalog/mapping.yaml --out {.yaml}",
    "catalog convert --mapping catalog/mapping.yaml --config catalog/router.yaml --coverage-out {}",
    "init {}",
]


def with_each(template, wrong):
    command, suffix, rest = re.split("[{}]", template)
    return {
        kind: f"{command}{shlex.quote(str(path))}{rest}" for kind, path in wrong[suffix].items()
    }


@pytest.mark.parametrize("template", READS)
def test_a_path_that_cannot_be_read_is_named(template, wrong):
    for kind, command in with_each(template, wrong).items():
        ran = ask(command)
        assert ran.code == 2, kind
        assert re.search("missing|folder|loop|binary|longlong|no-such-user", ran.err), ran.err


def test_a_missing_config_is_refused_even_where_no_file_needs_it(in_project):
    assert "missing.yaml" in ask("import rows.jsonl --config missing.yaml").err


@pytest.mark.parametrize("template", WRITES)
def test_a_path_that_cannot_be_written_is_refused_and_what_is_there_stays(template, wrong):
    commands = with_each(template, wrong)
    for kind in ("under a file", "too long", "no such home"):
        assert cli(*shlex.split(commands[kind])).code == 2, kind
    assert (ask(commands["folder"]).code == 0) == template.startswith("init")
    assert cli(*shlex.split(commands["loop"])).code in (0, 2)
    assert ask(commands["missing"]).code == 0
    assert all((it["folder"] / "theirs.txt").exists() for it in wrong.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_another_programs_database_is_refused_untouched(name, in_project, tmp_path):
    with closing(sqlite3.connect(theirs := tmp_path / "theirs.db")) as connection:
        connection.execute("CREATE TABLE items (id)")
    before = theirs.read_bytes()
    ran = ask(COMMANDS[name].replace("queue.csv", "other.csv"), "--store", theirs)
    assert "theirs.db" in ran.err or name in ("approve", "revert")
    assert theirs.read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "check --config router.yaml",
        "route --config router.yaml 'item 1'",
        "config convert router.yaml",
        "catalog convert --mapping catalog/mapping.yaml",
        "promote model --to promoted",
        "init started",
    ],
)
def test_a_command_without_a_store_answers_in_both_forms(command, in_project):
    assert ask(command).code == 0
    assert check_json(ask(command, "--json"), command.split()[0])


def test_predictions_keep_hostile_text_as_it_is(in_project):
    rows = [json.loads(line) for line in ask("predict model rows.jsonl").out.splitlines()]
    assert len(rows) == 120
    assert all({"text", "axis", "verdict", "confidence"} <= row.keys() for row in rows)
    assert rows[4]["text"].startswith(HOSTILE[2])


def test_no_cell_of_a_sheet_or_an_export_is_a_formula(in_project, project):
    ask("export verdicts all.csv")
    for name in ("all.csv", "queue.csv"):
        with (project / name).open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert any("HYPERLINK" in cell for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


def command_names(group, before=()):
    for name, command in getattr(group, "commands", {}).items():
        if hasattr(command, "commands"):
            yield from command_names(command, (*before, name))
        else:
            yield " ".join((*before, name))


def test_no_command_is_left_out():
    tried = [*COMMANDS.values(), *READS, *WRITES]
    left = {
        it
        for it in command_names(get_command(app))
        if not any(c.startswith(f"{it} ") or c == it for c in tried)
    }
    assert left == {"serve", "lab", "demo", "report", "config schema"}


def test_help_loads_no_heavy_library():
    program = f"""
import sys
from routelab.cli import app
for name in {["", *command_names(get_command(app))]}:
    app([*name.split(), "--help"], standalone_mode=False)
sys.exit(" ".join({{"pandas", "numpy", "matplotlib", "sklearn", "sqlalchemy"}} & set(sys.modules)) or 0)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "--max-error" in ran.stdout
