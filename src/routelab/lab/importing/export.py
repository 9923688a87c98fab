"""Writes verdicts or labels as CSV, JSONL or Parquet, in a form that imports back unchanged."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import orjson
import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.core.garbage import fewer_collections
from routelab.core.locations import StrPath, user_path
from routelab.lab.importing.cells import defuse
from routelab.lab.importing.tables import format_of
from routelab.lab.results.summaries import Summary
from routelab.store.copies import Kind, items_with_text, record_copy, record_folder
from routelab.store.database import Store
from routelab.store.listing import Selection, label_pages, verdict_pages

_PAGES = {"verdicts": verdict_pages, "labels": label_pages}


def export(store: Store, what: str, file: StrPath, selection: Selection) -> Summary:
    if what not in _PAGES:
        raise DataError(f'There is no "{what}" to export. Give verdicts or labels.')
    path = user_path(file)
    if store.path is not None and path.resolve() == store.path.resolve():
        raise DataError(f"{path} is the store itself.")
    if selection.include_text:
        record_folder(store, path.resolve().parent)
    with store.read() as connection, fewer_collections():
        rows, quoted = write_table(_PAGES[what](connection, selection), path), []
        if selection.include_text and rows:
            quoted = items_with_text(connection, selection.window, labelled=what == "labels")
    notes = record_copy(store, Kind.EXPORT, path, quoted)
    sentence = f"Wrote {say.count(rows, what.removesuffix('s'))} to {path}."
    return Summary("Export", sentence, {"rows": rows, "file": str(path)}, notes)


def write_table(pages: Iterable[pd.DataFrame], path: Path) -> int:
    """Write the pages, and return the number of rows. The file appears whole or not at all."""
    kind, gzipped = format_of(path)
    if kind not in ("csv", "jsonl", "parquet"):
        raise DataError(
            f"{path}: export writes .csv, .tsv, .jsonl (each may be gzipped) or .parquet."
        )
    sizes = []

    def counted() -> Iterator[pd.DataFrame]:
        for page in pages:
            sizes.append(len(page))
            yield page

    with replacing(path) as draft:
        if kind == "parquet":
            _write_parquet(counted(), draft)
        else:
            with _open_text(draft, gzipped) as file:
                if kind == "csv":
                    _write_csv(counted(), file, "\t" if ".tsv" in path.suffixes else ",")
                else:
                    _write_jsonl(counted(), file)
    return sum(sizes)


def _open_text(path: Path, gzipped: bool) -> IO[str]:
    if gzipped:
        return gzip.open(path, "wt", compresslevel=6, encoding="utf-8", newline="")
    return path.open("w", encoding="utf-8", newline="")


def _plain_columns(page: pd.DataFrame) -> dict[str, list[Any]]:
    columns = {}
    for name in page.columns:
        values = page[name]
        if isinstance(values.dtype, pd.DatetimeTZDtype):
            written = values.dt.tz_localize(None).to_numpy().astype(str)
            values = (pd.Series(written, index=values.index) + "Z").where(values.notna())
        columns[name] = values.astype(object).where(values.notna(), None).tolist()
    return columns


def _as_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _write_jsonl(pages: Iterable[pd.DataFrame], file: IO[str]) -> None:
    for page in pages:
        columns = _plain_columns(page)
        for row in zip(*columns.values(), strict=True):
            file.write(_as_json(dict(zip(columns, row, strict=True))) + "\n")


def _write_csv(pages: Iterable[pd.DataFrame], file: IO[str], separator: str) -> None:
    # Where a spreadsheet splits on semicolons, an unquoted `a;=b` would become a formula.
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    for number, page in enumerate(pages):
        if number == 0:
            csv.writer(file, delimiter=separator).writerow(page.columns)
        writer.writerows(zip(*map(_csv_cells, _plain_columns(page).values()), strict=True))


def _csv_cells(values: list[Any]) -> list[Any]:
    """Prepare a column for CSV. All its values have the type of the first."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, str):
        defused = {value: defuse(value) for value in set(values) if value}
        return list(map(defused.get, values, values))
    return [value and _as_json(value) for value in values] if isinstance(first, dict) else values


def _write_parquet(pages: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    writer = None
    try:
        for page in pages:
            if "probabilities" in page:
                encoded = [cell and _as_json(cell) for cell in page["probabilities"]]
                page = page.assign(probabilities=pd.Series(encoded, page.index, dtype="str"))
            table = pyarrow.Table.from_pandas(page, preserve_index=False)
            writer = writer or pyarrow.parquet.ParquetWriter(path, table.schema, compression="zstd")
            writer.write_table(table)
    finally:
        if writer is not None:
            writer.close()
