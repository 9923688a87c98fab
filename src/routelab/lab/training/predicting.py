"""A trained model's answers on the rows of a file, a DataFrame or a list."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from routelab.core.errors import DataError
from routelab.core.locations import StrPath, user_path
from routelab.core.preparation import Preparation
from routelab.core.verdict import DEFAULT_AXIS
from routelab.lab.importing.frames import as_source
from routelab.lab.importing.reading import read_table
from routelab.lab.importing.rows import COLUMNS, Findings, ImportOptions
from routelab.learn.model import LocalModel


def predictions(
    folder: StrPath,
    file: StrPath | Iterable[Any],
    axis: str | None,
    columns: Mapping[str, str],
    encoding: str | None,
) -> Iterator[dict[str, Any]]:
    """Yield an answer for each row and axis. A declined one still has the model's best guess."""
    model = LocalModel.load(user_path(folder))
    prepare = Preparation.from_json(model.preparation)
    unread = {name: "" for name in COLUMNS if name not in ("id", "text")}
    options = ImportOptions(unread | dict(columns), encoding=encoding)
    reading = read_table(as_source(file), options, lambda: DEFAULT_AXIS, findings := Findings())
    records = list(reading.records)
    if findings.problems:
        raise DataError(findings.problems[0])
    if textless := next((record for record in records if record.text is None), None):
        raise DataError(f"{reading.reader.table.path}:{textless.line}: this row has no text.")
    answers = model.classify_batch(
        (prepare(record.text or "") for record in records), [axis] if axis else None
    )
    for index, record in enumerate(records):
        for name, given in answers.items():
            yield ({} if record.id is None else {"id": record.id}) | {
                "text": record.text,
                "axis": name,
                "verdict": given[index].value,
                "confidence": float(given[index].confidence),
                "declined": bool(given[index].declined),
            }
