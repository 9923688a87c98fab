"""A trained model's answers on the rows of a file."""

from collections.abc import Iterator, Mapping
from typing import Any

from routelab.core.errors import DataError
from routelab.core.locations import StrPath, user_path
from routelab.core.preparation import Preparation
from routelab.core.verdict import DEFAULT_AXIS
from routelab.lab.importing.rows import COLUMNS, Findings, ImportOptions, RowReader
from routelab.learn.model import LocalModel


def predictions(
    folder: StrPath,
    file: StrPath,
    axis: str | None,
    columns: Mapping[str, str],
    encoding: str | None,
) -> Iterator[dict[str, Any]]:
    """For each row, an answer on each axis. A declined one still shows the model's best guess."""
    model = LocalModel.load(user_path(folder))
    prepare = Preparation.from_json(model.preparation)
    unread = {name: "" for name in COLUMNS if name not in ("id", "text")}
    options = ImportOptions(unread | dict(columns), encoding=encoding)
    records = list(RowReader(user_path(file), options, lambda: DEFAULT_AXIS, Findings()).records())
    if textless := next((it for it in records if it.text is None), None):
        raise DataError(f"{file}:{textless.line}: this row has no text.")
    answers = model.classify_batch(
        (prepare(it.text or "") for it in records), [axis] if axis else None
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
