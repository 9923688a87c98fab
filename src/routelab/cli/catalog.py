"""catalog convert."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from routelab.cli import options
from routelab.cli.common import SETTINGS, app, print_error, print_json
from routelab.core.errors import DataError
from routelab.core.locations import user_path
from routelab.core.wording import count, printable

if TYPE_CHECKING:
    from routelab.catalog.convert import Conversion
    from routelab.catalog.coverage import Coverage

catalog = typer.Typer(**SETTINGS)
app.add_typer(catalog, name="catalog", help="Build the model catalog from public price lists.")


@catalog.command()
def convert(
    mapping: Annotated[Path, Option(help="The file that maps your providers to the price lists.")],
    sources: Annotated[
        list[str] | None,
        Argument(help="Price lists, for a mapping that lists none. - is standard input."),
    ] = None,
    config: Annotated[
        Path | None, Option(help="Convert only this config's providers, and check its models.")
    ] = None,
    out: Annotated[Path | None, Option(help="The catalog to write. Default: print it.")] = None,
    coverage: Annotated[
        Literal["text", "json", "none"] | None,
        Option(help="Report which declared models got a price. Needs --config. Default: text."),
    ] = None,
    coverage_out: Annotated[
        Path | None, Option(help="Write that report to a file instead of standard error.")
    ] = None,
    strict: Annotated[
        bool,
        Option(
            "--strict", help="Exit 1 and keep the old catalog on a bad entry or a missed model."
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Turn LiteLLM's and models.dev's price lists into a model_catalog_file."""
    from routelab.catalog.convert import StrictError, convert_catalog, input_files, refuse_overwrite

    if config is None and (coverage_out or coverage in ("text", "json")):
        raise DataError("A coverage report needs --config, which declares the models to look for.")
    if coverage_out:
        if coverage == "none":
            raise DataError("--coverage none leaves --coverage-out nothing to write. Drop one.")
        in_use = [*input_files(mapping, config, sources or ()), *([user_path(out)] if out else [])]
        refuse_overwrite(coverage_out := user_path(coverage_out), in_use)
        if coverage_out.is_dir():
            raise DataError(f"{coverage_out} is a folder. Give --coverage-out a file.")

    refusal = None
    try:
        result = convert_catalog(mapping, out, config=config, sources=sources or (), strict=strict)
    except StrictError as error:
        result, refusal = error.conversion, error
    for reason in (*result.undecodable, *result.skipped):
        print_error(f"skipped {reason}")
    for note in result.notes:
        print_error(f"note: {note}")
    if refusal:
        print_error(f"--strict: {refusal}")
    _print_result(result, as_json, refused=refusal is not None)
    # The report comes last, so that a script can take it from the end of standard error.
    if result.coverage and coverage != "none":
        _report(result.coverage, coverage == "json", coverage_out)
    if refusal:
        raise typer.Exit(1)


def _print_result(result: "Conversion", as_json: bool, refused: bool) -> None:
    from routelab.catalog.rendering import render_catalog, stated_fields

    if as_json:
        document = result.to_dict()
        if not (result.out or refused):
            document["model_catalog"] = [stated_fields(row) for row in result.rows]
        print_json(document)
    elif result.out:
        print(printable(f"Wrote {count(len(result.rows), 'row')} to {result.out}."))
    elif not refused:
        print(render_catalog(result.rows), end="")
    sys.stdout.flush()


def _report(coverage: "Coverage", as_json: bool, path: Path | None) -> None:
    from routelab.core.files import replacing

    text = json.dumps(coverage.to_dict(), indent=2) if as_json else printable(str(coverage))
    if path is None:
        print_error(text)
        return
    with replacing(path, private=False) as draft:
        draft.write_text(text + "\n", encoding="utf-8")
