"""Options and commands as the reader of a message would type them: in a shell, or in Python."""

import os
from shlex import quote

from routelab.core.locations import REPORT_VARIABLE, base_folder
from routelab.core.wording import numbered

SHEET = "queue.xlsx"
"""The labelling sheet that messages suggest."""
_ARGUMENTS = {"map": "columns"}
"""Where an argument's name is not its flag's."""
_FLAGS = {"day": "date"}
"""Where a flag's name is not its argument's."""
_METHODS = {
    "import": "import_",
    "status": "overview",
    "label --rename": "rename_label",
    "label --import": "import_queue",
    "label --export": "export_queue",
    "label --split": "split_queue",
    "policy propose": "propose_policy",
    "policy show": "show_policy",
    "policy approve": "approve_policy",
    "policy revert": "revert_policy",
}
_SHELL_ONLY = ("init", "demo", "lab", "serve", "route", "check", "config", "catalog")

in_shell = False
"""Set by the command line while it runs."""


def for_shell() -> bool:
    """A report is made by notebooks, but read by someone who ran a command."""
    return in_shell or REPORT_VARIABLE in os.environ


def option(name: str, value: object = None, *, argument: str | None = None) -> str:
    """Return `--max-error 0.1` or `max_error=0.1`. `name` is the flag's, with underscores."""
    if for_shell():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, dict):
            value = f" {flag} ".join(f"{key}={given}" for key, given in value.items())
        return f"`{flag}`" if value is None or value is True else f"`{flag} {value}`"
    argument = argument or _ARGUMENTS.get(name, name)
    return f"`{argument}`" if value is None else f"`{argument}={value!r}`"


def command(name: str, *arguments: object, **options: object) -> str:
    """Return `routelab import log.csv --axis domain` or `lab.import_('log.csv', axis='domain')`."""
    if for_shell() and name == "label":  # A shell has no widget, only sheets.
        size = {"size": arguments[0]} if arguments else {}
        return command("label --export", _unused_sheet(), **size, **options)
    if for_shell() and name == "label --rename":
        arguments = ("=".join(map(str, arguments)),)
    if for_shell() or name.split()[0] in _SHELL_ONLY:
        flags = [
            _flag(_FLAGS.get(key, key).replace("_", "-"), one)
            for key, value in options.items()
            for one in (value if isinstance(value, list) else [value])
        ]
        return f"`{' '.join(['routelab', name, *map(_quoted, arguments), *flags])}`"
    given = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
    return f"`lab.{_METHODS.get(name, name.replace(' ', '_'))}({', '.join(given)})`"


def _flag(name: str, value: object) -> str:
    """A tuple gives the values of an option that takes several."""
    values = () if value is True else value if isinstance(value, tuple) else (value,)
    return " ".join([f"--{name}", *map(_quoted, values)])


def _unused_sheet() -> str:
    stem, suffix = SHEET.split(".")
    names = (f"{name}.{suffix}" for name in numbered(stem))
    return next(name for name in names if not (base_folder() / name).exists())


def _quoted(value: object) -> str:
    return quote(str(value))
