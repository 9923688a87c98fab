"""Options and commands as the reader of a message would type them: in a shell, or in Python."""

import os
from shlex import quote

from routelab.core.locations import (
    NAMED_STORE_VARIABLE,
    PROJECT_CONFIG,
    REPORT_VARIABLE,
    base_folder,
)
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
_TAKE_CONFIG = ("tune", "train")
_NEED_CONFIG = ("run", "recommend", "replay", "policy")
_TAKE_AXIS = (
    *("compare", "calibration", "agreement", "items", "discover", "tune", "train", "recommend"),
    *("label --export", "label --split"),
)
_NEED_ARGUMENTS = ("import", "train", "serve", "forget")
"""Without any, these are only mentioned, and are not for typing."""

in_shell = False
"""Set by the command line while it runs."""
given: dict[str, str] = {}
"""The `store`, `config` and `axis` of the command that runs, where they are not the default."""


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
        return f"`{shell_line(name, *arguments, **options)}`"
    written = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
    return f"`lab.{_METHODS.get(name, name.replace(' ', '_'))}({', '.join(written)})`"


def shell_line(name: str, *arguments: object, **options: object) -> str:
    """Return `routelab import log.csv --axis domain`, whoever reads it."""
    if for_shell() and (arguments or options or name not in _NEED_ARGUMENTS):
        options |= {key: value for key, value in _repeated(name).items() if key not in options}
    flags = [
        _flag(_FLAGS.get(key, key).replace("_", "-"), one)
        for key, value in options.items()
        for one in (value if isinstance(value, list) else [value])
    ]
    return " ".join(["routelab", name, *map(_quoted, arguments), *flags])


def _repeated(name: str) -> dict[str, str]:
    """What a shell must be told again, so that the next command works on the same as this one."""
    word = name.split()[0]
    if word in _SHELL_ONLY and word != "serve":
        return {}
    found = {
        "config": given.get("config") if word in (*_TAKE_CONFIG, *_NEED_CONFIG) else None,
        "axis": given.get("axis") if word in _TAKE_AXIS or name in _TAKE_AXIS else None,
        "store": given.get("store") or os.environ.get(NAMED_STORE_VARIABLE),
    }
    if word in _NEED_CONFIG:
        found["config"] = found["config"] or PROJECT_CONFIG
    return {key: value for key, value in found.items() if value}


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
