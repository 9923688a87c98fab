"""Writes verdicts or labels as CSV, JSONL or Parquet, in a form that imports back unchanged."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from dataclasses import replace
from io import BufferedIOBase, StringIO
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.core.garbage import fewer_collections
from routelab.core.locations import StrPath, user_path
from routelab.lab.importing.cells import defuse
from routelab.lab.importing.table_files import format_of
from routelab.lab.results.summaries import Summary
from routelab.store.copies import Kind, items_with_text, record_copy, record_folder
from routelab.store.database import Store
from routelab.store.listing import Selection, label_pages, verdict_pages

_PAGES = {"verdicts": verdict_pages, "labels": label_pages}


def export(store: Store, what: str, file: StrPath, selection: Selection) -> Summary:
    if what not in _PAGES:
        raise DataError(f'There is no "{what}" to export. Give verdicts or labels.')
    path, selection = user_path(file), replace(selection, everyone=True)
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
            with _open(draft, gzipped) as file:
                if kind == "csv":
                    _write_csv(counted(), file, "\t" if ".tsv" in path.suffixes else ",")
                else:
                    _write_jsonl(counted(), file)
    return sum(sizes)


def _open(path: Path, gzipped: bool) -> BufferedIOBase:
    return gzip.open(path, "wb", compresslevel=6) if gzipped else path.open("wb")


def _as_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _write_jsonl(pages: Iterable[pd.DataFrame], file: BufferedIOBase) -> None:
    for page in pages:
        parts = []
        for number, name in enumerate(page.columns):
            parts += [f"{',' if number else '{'}{_as_json(name)}:", _cells(page[name], False)]
        _write_lines(file, [*parts, "}\n"])


def _write_csv(pages: Iterable[pd.DataFrame], file: BufferedIOBase, separator: str) -> None:
    for number, page in enumerate(pages):
        if number == 0:
            csv.writer(header := StringIO(), delimiter=separator).writerow(page.columns)
            file.write(header.getvalue().encode())
        parts = [part for name in page.columns for part in (separator, _cells(page[name], True))]
        _write_lines(file, [*parts[1:], "\r\n"])


def _write_lines(file: BufferedIOBase, parts: list[Any]) -> None:
    """Write a line for each row. A part is a column of cells, or a text that every line has."""
    columns = [repeat(part.encode()) if isinstance(part, str) else part for part in parts]
    file.writelines(map(b"".join, zip(*columns, strict=False)))


def _cells(values: "pd.Series[Any]", is_csv: bool) -> list[bytes]:
    """Spell a column's values for CSV or JSON, each distinct value once."""
    spell, missing = (_csv_cell, b'""') if is_csv else (orjson.dumps, b"null")
    if values.dtype == object:  # Dicts cannot be told apart by a hash.
        given = values.where(values.notna(), None).tolist()
        return [missing if value is None else spell(value) for value in given]
    codes, distinct = pd.factorize(values)
    if isinstance(distinct, pd.DatetimeIndex) and distinct.tz is not None:
        times = distinct.tz_localize(None).to_numpy().astype(bytes)
        cells = [b'"%bZ"' % time for time in times.tolist()]
    elif distinct.dtype == float and np.isfinite(distinct).all():
        cells = orjson.dumps(distinct.tolist())[1:-1].split(b",")
    else:
        cells = list(map(spell, distinct.tolist()))
    spelled: list[bytes] = np.array([*cells, missing], dtype=object)[codes].tolist()
    return spelled


def _csv_cell(value: Any) -> bytes:
    # All text is quoted: where a spreadsheet splits on semicolons, `a;=b` would become a formula.
    if not isinstance(value, str | dict):
        return str(value).encode()
    text = orjson.dumps(value) if isinstance(value, dict) else defuse(value).encode()
    return b'"%b"' % text.replace(b'"', b'""')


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
