"""The ways to schedule the job, taken from the manual, and its paid steps from end to end."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from routelab.learn.model import LocalModel
from tests.classifiers.fakes import completion, config_of, labelled_prompts, llm
from tests.nightly.simulated import day
from tests.runs.upstream import Upstream
from tests.support import write_config, write_rows

MANUAL = (Path(__file__).parents[2] / "docs/nightly.md").read_text()


def documented(language, holding):
    [block] = [
        block for block in re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S) if holding in block
    ]
    return block


def validator(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(*command, cwd):
    """With as bare an environment as cron and systemd give."""
    kept = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(cwd)} | kept
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    """Stands for /srv/lab, with a log of the last two days."""
    (folder := tmp_path / "lab").mkdir()
    (folder / ".venv").symlink_to(sys.prefix)
    rows = [
        {"text": f"q {days}", "timestamp": (datetime.now(UTC) - timedelta(days)).isoformat()}
        for days in (0, 1)
    ]
    write_rows(folder / "log.jsonl", rows)
    write_config(folder, {"imports": ["log.jsonl"], "notebooks": []}, "nightly.yaml")
    return folder


@pytest.mark.slow
def test_the_cron_line_prints_only_on_trouble(project, tmp_path):
    *schedule, command = documented("text", "routelab nightly").split(maxsplit=5)
    assert all(re.fullmatch(r"\d+|\*", field) for field in schedule)
    assert "%" not in command  # Cron would turn it into a line break.
    command = command.replace("/srv/lab", str(project))

    quiet = run("/bin/sh", "-c", command, cwd=tmp_path)
    assert quiet.stdout + quiet.stderr == ""
    assert "Fine" in (project / "reports/index.html").read_text()
    (project / "log.jsonl").unlink()
    assert "Job broken" in run("/bin/sh", "-c", command, cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_systemd_units_are_valid_and_their_command_runs(project, tmp_path):
    analyze = validator("systemd-analyze")
    text = documented("ini", "[Service]").replace("/srv/lab", str(project))
    _, *parts = re.split(r"^# (routelab\.\w+)\n", text, flags=re.M)
    units = dict(zip(parts[::2], parts[1::2], strict=True))
    assert units.keys() == {"routelab.service", "routelab.timer"}

    def complaints(old="", new=""):
        for name, unit in units.items():
            (tmp_path / name).write_text(unit.replace(old, new))
        checked = run(analyze, "verify", *(tmp_path / name for name in units), cwd=tmp_path)
        # It also reads the machine's own units, and for an unknown key it still exits 0.
        ours = [line for line in checked.stderr.splitlines() if "routelab." in line]
        return ours or checked.returncode

    assert not complaints()
    assert complaints("Persistent", "Persistant")
    [command] = re.findall("ExecStart=(.+)", text)
    assert run(*shlex.split(command), cwd="/").returncode == 0
    assert (project / "reports/index.html").is_file()


def test_the_ci_recipe_is_a_valid_workflow(tmp_path):
    actionlint, recipe = validator("actionlint"), documented("yaml", "runs-on")
    (tmp_path / "good.yml").write_text(recipe)
    (tmp_path / "bad.yml").write_text(recipe.replace("restore-keys", "restore-key"))
    checked = run(actionlint, "good.yml", cwd=tmp_path)
    assert (checked.returncode, checked.stdout) == (0, "")
    assert "restore-key" in run(actionlint, "bad.yml", cwd=tmp_path).stdout


@pytest.mark.slow
def test_a_night_pays_a_teacher_once_and_trains_a_candidate_on_its_verdicts(lab, nightly, tmp_path):
    rows = labelled_prompts(300)
    for row in rows[40:]:  # The night's words are new, so only the teacher can explain them.
        row["text"] = row["text"][::-1]
    truth = {row["text"]: row["label"] for row in rows}
    lab.import_(
        write_rows(
            tmp_path / "labelled.jsonl",
            [row | {"timestamp": f"{day(0)}T01:00:00Z"} for row in rows[:40]],
        )
    )
    serving = lab.train(tmp_path / "models/domain", encoder=None)
    night = [{"text": row["text"], "timestamp": f"{day(1)}T01:00:00Z"} for row in rows[40:]]
    write_rows(tmp_path / "night.jsonl", night)
    job = {
        "imports": ["night.jsonl"],
        "run": {"config": "router.yaml", "classifiers": ["teacher"], "sample": 120, "max_cost": 1},
        "retrain": {"model": "models/domain", "teachers": ["teacher"], "encoder": "none"},
    }
    with Upstream() as provider:
        provider.reply = lambda text: (200, {}, completion(truth[text]))
        write_config(tmp_path, config_of(llm("teacher"), root=provider.root, prices=(1, 1)))
        first = nightly(1, **job)
        paid_for = list(provider.answered)
        second = nightly(1, **job)

    assert first["status"] == second["status"] == "fine", first["conclusion"]
    assert provider.answered == paid_for
    assert set(paid_for) <= {row["text"] for row in night}
    assert len(lab.verdicts()) == 120
    candidate = LocalModel.load(first["candidate"]["folder"])
    assert candidate.axes["domain"].facts["n_fit"] > 40
    unseen = [row["text"] for row in night if row["text"] not in paid_for]
    old, new = (
        sum(model.classify(text).value == truth[text] for text in unseen)
        for model in (serving.model, candidate)
    )
    assert new > old + 0.15 * len(unseen)
    assert LocalModel.load(tmp_path / "models/domain").version == serving.model.version
    assert "routelab promote" in (tmp_path / f"reports/{day(1)}/report.html").read_text()
