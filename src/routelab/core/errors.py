"""Errors, split by what the caller can do next.

RoutelabError        a mistake the user can fix; the command line prints it and exits 2
├── ConfigError      fix the config
├── DataError        fix the file, or the arguments that select data
│   └── TooLittleDataError  add labels or verdicts; a report says so and goes on
├── StoreError       point at another store
├── ModelError       train the model again, or point at another folder
├── CredentialError  fix the key or the account; no further call can succeed
└── ReportError      fix the notebook that failed
"""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_CHOICES_SHOWN = 12


class RoutelabError(Exception):
    """Base of every error that routelab raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: a user's mistake needs its message, not our call stack.
        return [f"{type(self).__name__}: {self}"]


class ConfigError(RoutelabError):
    """A config cannot be loaded or used."""


class DataError(RoutelabError, ValueError):
    """A file, an argument or the stored data cannot serve the request."""


class TooLittleDataError(DataError):
    """The question is sound, but the store lacks what would answer it."""


class StoreError(RoutelabError):
    """A store cannot be opened or written."""


class ModelError(RoutelabError):
    """A model folder or an encoder cannot be read or written."""


class CredentialError(RoutelabError):
    """A provider refused the key, or the key is missing."""


class ReportError(RoutelabError):
    """A notebook of the report did not run to its end."""


class UnknownName(str):
    """The message for an unknown name. It keeps the name, so that no code parses the words."""

    name: str
    may_be_model: bool
    """A model of any provider would have done."""


def not_a(
    found: str, singular: str, choices: Iterable[str], plural: str, *, may_be_model: bool = False
) -> UnknownName:
    problem = UnknownName(
        f'is "{found}", which is not {singular}. {suggest(found, choices, plural)}'
    )
    problem.name, problem.may_be_model = found, may_be_model
    return problem


def suggest(found: str, choices: Iterable[str], plural: str) -> str:
    """Return the end of an error message: the nearest choice, then all the choices."""
    known = sorted(choices)
    if not known:
        return f"There are no {plural}."
    nearest = get_close_matches(found, known, n=1)
    guess = f'Did you mean "{nearest[0]}"? ' if nearest else ""
    rest = len(known) - _MOST_CHOICES_SHOWN
    more = f" and {rest} more" if rest > 0 else ""
    return f"{guess}The {plural} are: {', '.join(known[:_MOST_CHOICES_SHOWN])}{more}."
