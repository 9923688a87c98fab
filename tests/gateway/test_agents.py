"""The real Codex CLI and OpenCode, in a network namespace that has only loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gateway.agents import MODELS, NOTE, TASKS

CLIENTS = os.environ.get("ROUTELAB_TEST_AGENTS")
pytestmark = pytest.mark.skipif(
    not CLIENTS,
    reason="ROUTELAB_TEST_AGENTS names no npm prefix with @openai/codex and opencode-ai",
)


@pytest.mark.slow
@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_an_agent_finishes_a_turn_that_is_routed_by_its_task_and_pinned(tmp_path, agent, format):
    isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "tests.gateway.agents"]
    subprocess.run(
        [*isolated, CLIENTS, agent, format, tmp_path], cwd=Path(__file__).parents[2], check=True
    )
    report = json.loads((tmp_path / "report.json").read_text())

    assert [seen["refusal"] for seen in report["seen"] if seen["refusal"]] == []
    assert {seen["format"] for seen in report["seen"] if seen["body"].get("tools")} == {format}
    for alias, task in TASKS.items():
        run = report["runs"][alias]
        assert run["status"] == 0 and NOTE in run["out"].partition("The tool said:")[2], run
        first, second = (
            row for row in report["rows"] if row["text"] == task and '"tools"' in row["facts"]
        )
        assert first["model"] == second["model"] == MODELS[format][alias]
        assert first["decided_by"] != "pin" == second["decided_by"]
