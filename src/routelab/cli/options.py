"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.core.errors import DataError

Store = Annotated[
    str | None,
    Option(
        metavar="PATH_OR_URL", help="The store. Default: $ROUTELAB_STORE, else data/routelab.db."
    ),
]
UnusedStore = Annotated[str | None, Option("--store", hidden=True)]
"""Accepted and ignored, so that a script can pass --store to every command."""
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Axis = Annotated[
    str | None, Option(help="The question, such as domain. Default: the only one, else domain.")
]
Axes = Annotated[list[str] | None, Option(help="Only this axis. May be repeated.")]
Since = Annotated[str | None, Option(help="From this time on: an age such as 7d, or a date (UTC).")]
Until = Annotated[str | None, Option(help="Before this time.")]
Config = Annotated[Path, Option(help="The router's config.")]
Classifiers = Annotated[
    list[str] | None, Option("--classifier", help="Only this classifier. May be repeated.")
]
MaxCost = Annotated[float | None, Option(help="Spend at most this many USD. Default: 5.")]
MaxCalls = Annotated[int | None, Option(help="Make at most this many paid calls.")]
MaxError = Annotated[float, Option(help="The highest error rate allowed among its answers.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread local models' work over this Dask cluster.")
]
Encoder = Annotated[str, Option(help="The text encoder: a Hugging Face name, a folder, or none.")]
Encoding = Annotated[str | None, Option(help="The encoding of text files that are not UTF-8.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--map",
        metavar="OURS=THEIRS",
        help="Read another column, or a path into JSON: text=input.0.content.",
    ),
]


def column_map(
    pairs: list[str] | None, flag: str = "--map", example: str = "text=prompt"
) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise DataError(f'{flag} is "{pair}". Write a pair with "=", as in {flag} {example}.')
    return dict(pair.split("=", 1) for pair in pairs or ())
