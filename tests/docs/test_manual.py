"""The manual's commands exist, and its links lead somewhere."""

import re
import shlex

import pytest
import typer

from routelab.cli import app
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands_in(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    blocks = "\n".join(re.findall(r"^```\w*\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    return [
        shlex.split(it, comments=True)[1:]
        for it in re.findall(r"^routelab [^|<>\n]*", blocks, re.MULTILINE)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_commands_and_links_exist(page):
    for words in commands_in(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            assert words[0] in command.commands, f"{page.name}: {words}"
            command, words = command.commands[words[0]], words[1:]
        known = {name for it in command.params for name in it.opts}
        assert {it for it in words if it.startswith("--")} <= known or command.name == "lab"
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), f"{page.name} links to {target}"
