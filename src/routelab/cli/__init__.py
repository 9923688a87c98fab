"""The command line. A command parses, calls the package and prints; it imports what it needs."""

import os
import sys
from importlib import import_module

from routelab.cli.common import app
from routelab.core import interface
from routelab.core.errors import RoutelabError
from routelab.core.wording import printable

_MODULES = "project data labelling evaluating training tuning routes rubrics routing policy catalog serving nightly"

for _commands in _MODULES.split():
    import_module(f"routelab.cli.{_commands}")


def main() -> None:
    interface.in_shell = True
    try:
        app(prog_name="routelab")
    except RoutelabError as error:
        print(printable(f"{type(error).__name__}: {error}"), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        interface.in_shell = False
