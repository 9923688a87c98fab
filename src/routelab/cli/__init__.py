"""The command line. A command parses its options, calls the package and prints."""

import os
import sys

# Importing a module registers its commands.
from routelab.cli import (  # noqa: F401
    catalog,
    data,
    discovering,
    evaluating,
    items,
    labelling,
    nightly,
    policy,
    project,
    routing,
    serving,
    training,
    tuning,
)
from routelab.cli.common import app, print_error
from routelab.core import interface
from routelab.core.errors import RoutelabError


def main() -> None:
    interface.in_shell = True
    try:
        app(prog_name="routelab")
    except RoutelabError as error:
        print_error(f"{type(error).__name__}: {error}")
        sys.exit(2)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        interface.in_shell, interface.given = False, {}
