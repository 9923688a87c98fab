"""What tests in several folders use."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import typer.main
import yaml

from routelab.cli import main

# Building the parser takes longer than most commands do.
_parser_of = cache(typer.main.get_command)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def cli(*arguments, stdin=""):
    """Run a command in this process, as the `routelab` program would."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["routelab", *map(str, arguments)]),
        patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8")),
        patch.object(typer.main, "get_command", _parser_of),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Ran(code, out.getvalue(), err.getvalue())


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_config(folder, config, name="router.yaml"):
    text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
