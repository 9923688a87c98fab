import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import routelab.cli.catalog  # noqa: F401
from routelab.config.loader import load_config
from tests.support import cli

ROOT = Path(__file__).parents[2]


@pytest.fixture
def convert(folder):
    folder.prices("m", input_cost_per_token=1e-6, output_cost_per_token=2e-6)
    mapping = folder.mapping()
    return lambda *options: cli("catalog", "convert", "--mapping", mapping, *options)


def test_the_example_regenerates_its_own_catalog(tmp_path, monkeypatch):
    example = ROOT / "data/examples/catalog"
    shutil.copytree(example, tmp_path, dirs_exist_ok=True)
    (tmp_path / "catalog.yaml").unlink()
    monkeypatch.chdir(tmp_path)
    command = (example / "mapping.yaml").read_text().splitlines()[0].removeprefix("# routelab ")
    ran = cli(*command.split())
    assert (ran.code, ran.out) == (0, "Wrote 6 rows to catalog.yaml.\n")
    assert ran.err in (ROOT / "docs/catalog.md").read_text()
    assert (tmp_path / "catalog.yaml").read_text() == (example / "catalog.yaml").read_text()
    assert load_config("router.yaml").catalog["proxy", "acme/acme-large"].input_cost_per_mtok == 3


def test_the_mapping_is_required():
    ran = cli("catalog", "convert")
    assert ran.code == 2
    assert "--mapping" in ran.err


def test_without_out_the_catalog_is_printed(convert):
    rows = [{"provider": "p", "model": "m", "input_cost_per_mtok": 1, "output_cost_per_mtok": 2}]
    assert yaml.safe_load(convert().out) == {"model_catalog": rows}
    assert convert("--json").json["model_catalog"] == rows


def test_a_price_list_can_be_an_argument_or_standard_input(folder):
    prices = folder.prices("m")
    command = ("catalog", "convert", "--mapping", folder.mapping(sources=None), "--json")
    assert cli(*command, prices).json["rows"] == 1
    assert cli(*command, "-", stdin=prices.read_text()).json["rows"] == 1


def test_the_report_is_the_last_thing_on_stderr(folder, convert):
    options = ("--config", folder.config(p=["m"], q=[]), "--out", folder.out)
    skip = "skipped q: the mapping has no entry for this provider\n"
    assert convert(*options).err == skip + (
        "p: 1/1 matched\nq: 0/0 matched\ntotal: 1 declared, 1 matched, 0 manual, 0 unexpected\n"
    )
    report = json.loads(convert(*options, "--coverage", "json").err.removeprefix(skip))
    assert report["totals"]["matched"] == 1
    assert convert(*options, "--coverage", "none").err == skip


def test_a_strict_failure_exits_1_keeps_the_catalog_and_still_reports(folder, convert):
    folder.out.write_text("old")
    report = folder.path / "report.json"
    options = ("--config", folder.config(p=["m", "gone"]), "--out", folder.out, "--strict")
    ran = convert(*options, "--coverage", "json", "--coverage-out", report, "--json")
    assert ran.code == 1
    assert "p/gone" in ran.err
    assert "totals" not in ran.err
    assert json.loads(report.read_text())["providers"]["p"]["unexpected"] == ["gone"]
    assert json.loads(ran.out)["out"] is None
    silent = convert(*options, "--coverage", "none")
    assert (silent.code, silent.out) == (1, "")
    assert folder.out.read_text() == "old"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--coverage json", "needs --config"),
        ("--coverage-out report.txt", "needs --config"),
        ("--config router.yaml --coverage xml", "xml"),
        ("--config router.yaml --coverage none --coverage-out report.txt", "nothing to write"),
        ("--config router.yaml --coverage-out catalog.yaml", "already one of"),
        ("--config router.yaml --coverage-out prices.json", "already one of"),
        ("--config gone.yaml", "Cannot read gone.yaml"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(
    folder, convert, monkeypatch, options, message
):
    folder.config(p=["m"])
    monkeypatch.chdir(folder.path)
    ran = convert("--out", folder.out, *options.split())
    assert ran.code == 2
    assert message in ran.err
    assert not folder.out.exists()


def test_imports_are_lazy_and_light():
    script = (
        "import sys, routelab.cli.catalog; assert 'routelab.catalog.convert' not in sys.modules;"
        "import routelab.catalog.convert; assert 'pandas' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
