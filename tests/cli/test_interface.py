"""A message names only what its reader can type, in a shell or in Python."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer

import routelab
from routelab import LocalClassifier, Router, Workbench
from routelab.cli import app
from routelab.cli.common import JOBS
from routelab.core import interface
from routelab.core.interface import command, option
from routelab.core.locations import REPORT_VARIABLE

PACKAGE = Path(routelab.__file__).parent


def flags_by_command(group, path=()):
    flags = {}
    for name, member in group.commands.items():
        flags[" ".join((*path, name))] = {flag for known in member.params for flag in known.opts}
        if hasattr(member, "commands"):
            flags |= flags_by_command(member, (*path, name))
    return flags


FLAGS = flags_by_command(typer.main.get_command(app))


def calls_to(function):
    """Yield the place and the syntax tree of each call whose first argument is a literal."""
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text()
        if "interface" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if (
                isinstance(node, ast.Call)
                and ast.unparse(node.func) in (function, f"interface.{function}")
                and isinstance(node.args[0], ast.Constant)
            ):
                yield f"{path.relative_to(PACKAGE)}:{node.lineno}", node


def in_shell(function, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interface, "in_shell", True)
        return function(*arguments, **options)


def test_an_option_is_a_flag_in_a_shell_and_an_argument_in_python():
    assert in_shell(option, "max_error", 0.1) == "`--max-error 0.1`"
    assert in_shell(option, "dry_run", True) == "`--dry-run`"
    assert option("max_error", 0.1) == "`max_error=0.1`"
    assert option("dry_run", True) == "`dry_run=True`"
    assert option("map") == "`columns`"
    assert option("classifier", argument="classifiers") == "`classifiers`"


def test_a_command_is_quoted_for_its_reader():
    assert in_shell(command, "import", "my log.csv") == "`routelab import 'my log.csv'`"
    assert command("import", "my log.csv") == "`lab.import_('my log.csv')`"
    assert command("tune threshold", max_error=0.1) == "`lab.tune_threshold(max_error=0.1)`"
    assert command("serve", config="a.yaml") == "`routelab serve --config a.yaml`"


def test_a_report_is_read_by_someone_in_a_shell(monkeypatch):
    monkeypatch.setenv(REPORT_VARIABLE, "without-text")
    assert command("status") == "`routelab status`"


def test_help_lists_each_command_under_one_job():
    listed = [name for names in JOBS.values() for name in names]
    assert sorted(listed) == sorted(name for name in FLAGS if " " not in name)


@pytest.mark.parametrize("name", sorted(FLAGS.keys() - {"tune", "policy"}))
def test_each_command_is_a_method_or_is_named_as_a_command(name):
    text = command(name)
    assert text == f"`routelab {name}`" or hasattr(Workbench, re.match(r"`lab\.(\w+)", text)[1])


@pytest.mark.slow
def test_each_command_in_a_message_can_be_typed():
    wrong = []
    for place, node in calls_to("command"):
        given = [node.args[0].value, *["x"] * len(node.args[1:])]
        options = {keyword.arg: "x" for keyword in node.keywords if keyword.arg}
        shell, python = in_shell(command, *given, **options), command(*given, **options)
        name = " ".join(re.match(r"`routelab((?: [a-z]{2,})+)", shell)[1].split())
        if name not in FLAGS or not set(re.findall(r"--[\w-]+", shell)) <= FLAGS[name]:
            wrong.append(f"{place}: {shell}")
        if python.startswith("`lab."):
            call = ast.parse(python.strip("`"), mode="eval").body
            try:
                inspect.signature(getattr(Workbench, call.func.attr)).bind_partial(
                    None, *call.args, **{keyword.arg: None for keyword in call.keywords}
                )
            except (AttributeError, TypeError):
                wrong.append(f"{place}: {python}")
    assert wrong == []


@pytest.mark.slow
def test_each_option_in_a_message_exists():
    arguments = {
        name
        for owner in (Workbench, Router, LocalClassifier)
        for _, method in inspect.getmembers(owner, inspect.isroutine)
        if inspect.isfunction(method) or inspect.ismethod(method)
        for name in inspect.signature(method).parameters
    }
    methods_flags = [flags for name, flags in FLAGS.items() if command(name).startswith("`lab.")]
    wrong = []
    for place, node in calls_to("option"):
        name = node.args[0].value
        named = {key.arg: key.value.value for key in node.keywords if key.arg == "argument"}
        flag, argument = in_shell(option, name).strip("`"), option(name, **named).strip("`")
        if not any(flag in flags for flags in FLAGS.values()):
            wrong.append(f"{place}: {flag}")
        if argument not in arguments and any(flag in flags for flags in methods_flags):
            wrong.append(f"{place}: {argument}")
    assert wrong == []
