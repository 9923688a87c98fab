"""items."""

import sys
from typing import Annotated, Any, Literal

from typer import Option

from routelab.cli import options
from routelab.cli.common import app, open_workbench, print_json, print_prose
from routelab.core import wording as say

_LISTED, _MOST_CHARS = 20, 600


@app.command()
def items(
    axis: options.Axis = None,
    classifier: Annotated[
        str | None, Option(help="Whose verdicts to select on. Default: any classifier's.")
    ] = None,
    label: Annotated[str | None, Option(help="Requests with this label.")] = None,
    verdict: Annotated[str | None, Option(help="Requests that got this verdict.")] = None,
    wrong: Annotated[bool, Option("--wrong", help="The verdict is not the label.")] = False,
    confidence: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Confidence above LOW, up to and including HIGH."),
    ] = None,
    outcome: Annotated[
        Literal["answered", "escaped", "declined", "failed"] | None,
        Option(help="How the call ended."),
    ] = None,
    disagree: Annotated[bool, Option("--disagree", help="Any two classifiers differ.")] = False,
    between: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="These two classifiers differ.")
    ] = None,
    likely_label_errors: Annotated[
        bool, Option("--likely-label-errors", help="The classifiers jointly contradict the label.")
    ] = False,
    search: Annotated[str | None, Option(help="The request holds this phrase.")] = None,
    ids: Annotated[list[str] | None, Option("--id", help="This request. May be repeated.")] = None,
    session: Annotated[str | None, Option(help="The requests of this session.")] = None,
    topic: Annotated[str | None, Option(help="A topic of discover, by number or name.")] = None,
    night: Annotated[str | None, Option(metavar="DATE", help="One day's requests.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    timezone: Annotated[str, Option(help="The zone of days, and of times with none.")] = "UTC",
    limit: Annotated[
        int | None, Option(min=0, help=f"List this many. Default: {_LISTED}, or all with --json.")
    ] = None,
    whole: Annotated[bool, Option("--whole", help="Do not shorten long requests.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Read the requests behind a figure: mistakes, disagreements, failures."""
    given: dict[str, Any] = dict(locals(), disagree=between or disagree)
    from routelab.lab.results.examples import row_text
    from routelab.lab.results.result import jsonable

    for name in ("between", "whole", "store", "as_json"):
        del given[name]
    if limit is None and not as_json:
        given["limit"] = _LISTED
    with open_workbench({"store": store, "axis": axis}) as lab:
        table = lab.items(**given)
    conclusion = f"{say.count(table.total, 'request matches', 'requests match')}."
    if len(table) < table.total:
        conclusion += f" This lists {len(table):,}; `--limit` lists more."
    if as_json:
        found = {"total": table.total, "items": table, "notes": table.notes}
        print_json(jsonable(found | {"conclusion": conclusion}))
        return
    print_prose(conclusion)
    for row in table.to_dict("records"):
        print(f"\n{row_text(row, sys.maxsize if whole else _MOST_CHARS)}")
    for note in table.notes:
        print_prose(f"\n- {note}")
