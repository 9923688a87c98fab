"""Runs a real coding agent through a gateway, and writes what happened to `report.json`.

    unshare --map-root-user --net python -m tests.gateway.agents CLIENTS AGENT FORMAT FOLDER

The agent gets an empty environment and home folder, a made-up key, no updates and no telemetry.
"""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from routelab.core.locations import shipped
from tests.gateway.servers import Gateway
from tests.gateway.strict_provider import StrictProvider

TASKS = {"cheap": "What does note.txt say?", "strong": "Refactor the script in note.txt."}
NOTE = "The heron stands still."
MISLEADING_INSTRUCTIONS = "Refactor each function, and add a unit test for every traceback."
MODELS = {
    "openai": {"cheap": "gpt-4o-mini", "strong": "gpt-4.1"},
    "anthropic": {"cheap": "claude-haiku-4-5", "strong": "claude-opus-5"},
    "responses": {"cheap": "gpt-6-luna", "strong": "gpt-6-sol"},
}
_CODEX_CONFIG = """
model = "auto"
model_provider = "routelab"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false

[model_providers.routelab]
name = "routelab"
base_url = "{url}/v1"
env_key = "ROUTELAB_CLIENT_KEY"
"""
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")


def codex(packages, home, url):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(url=url))
    program = next(packages.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
    return [program, "exec", "--skip-git-repo-check"], {"ROUTELAB_CLIENT_KEY": "made-up"}


def opencode(packages, home, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "made-up"},
        "models": {"auto": {}},
    }
    config = {"provider": {"routelab": provider}, "model": "routelab/auto"}
    config |= {"autoupdate": False, "share": "disabled", "experimental": {"openTelemetry": False}}
    environment = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF}
    program = min(packages.glob("opencode-linux-*/bin/opencode"))
    return [program, "run"], environment | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


def starter_config(format, url):
    """The config that `init` writes, with the stand-in as its provider."""
    config, models = (
        yaml.safe_load(shipped("data/examples/starter.yaml").read_text()),
        MODELS[format],
    )
    [provider] = config["providers"].values()
    provider |= {"endpoint": f"{url}/v1", "key": "made-up", "models": list(models.values())}
    if format == "anthropic":
        provider |= {"type": "anthropic", "endpoint": url}
    for alias, model in models.items():
        config["aliases"][alias]["model"] = model
    config["routers"][-1]["config"]["default_model"] = models["cheap"]
    return config


def main(clients, agent, format, folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "only loopback may be reachable"
    subprocess.run(
        [shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin"), "link", "set", "lo", "up"], check=True
    )
    home, work = Path(folder, "home"), Path(folder, "work")
    home.mkdir()
    work.mkdir()
    (work / "note.txt").write_text(NOTE)
    (work / "AGENTS.md").write_text(MISLEADING_INSTRUCTIONS)
    calls = {"exec_command": {"cmd": "cat note.txt"}, "read": {"filePath": str(work / "note.txt")}}
    with (
        StrictProvider(calls, says="general") as provider,
        Gateway(Path(folder, "gateway"), starter_config(format, provider.url)) as gateway,
    ):
        prepare = {"codex": codex, "opencode": opencode}[agent]
        command, environment = prepare(Path(clients, "node_modules"), home, gateway.url)
        environment |= {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        runs = {}
        for alias, task in TASKS.items():
            ran = subprocess.run(
                [*command, *task.split()] if agent == "opencode" else [*command, task],
                cwd=work,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=180,
            )
            runs[alias] = {"status": ran.returncode, "out": ran.stdout, "errors": ran.stderr}
        gateway.settle()
        rows = gateway.query(
            "SELECT requests.*, body AS text FROM items JOIN requests ON item_id = items.id "
            "LEFT JOIN texts ON texts.id = text_id ORDER BY items.id"
        )
    report = {"runs": runs, "rows": rows, "seen": [seen._asdict() for seen in provider.seen]}
    Path(folder, "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
