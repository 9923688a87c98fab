"""Catalog rows as YAML with a row on each line, which is easy to search and to compare."""

import json
from decimal import Decimal
from typing import Any

from routelab.config.document import MAX_BYTES, MAX_VALUES, children
from routelab.config.schema import CatalogRow
from routelab.core.errors import DataError

_HEADER = """\
# Written by `routelab catalog convert`, which replaces any edit. To change a row, put it in the
# config's own model_catalog. Prices are USD per million tokens; a missing field is unknown.
model_catalog:
"""


def stated_fields(row: CatalogRow) -> dict[str, Any]:
    return row.model_dump(exclude_defaults=True)


def render_catalog(rows: list[CatalogRow]) -> str:
    listed = [stated_fields(row) for row in rows]
    text = _HEADER + "".join(f"  - {_flow(fields)}\n" for fields in listed)
    if len(text.encode()) > MAX_BYTES or _count_values({"model_catalog": listed}) > MAX_VALUES:
        raise DataError(
            f"A catalog of {len(rows):,} rows is past the {MAX_BYTES >> 20} MiB or {MAX_VALUES:,} "
            "values that a config can load. Map fewer providers."
        )
    return text


def _flow(value: Any) -> str:
    """Write JSON that YAML 1.1 and 1.2 read the same way."""
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}": {_flow(inner)}' for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, float):  # YAML 1.1 reads 1e-05 as text.
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    # A downloaded list must not get to name an environment variable for the loader to fill in.
    return json.dumps(value, ensure_ascii=False).replace("${", "\\u0024{")


def _count_values(value: Any) -> int:
    return 1 + sum(_count_values(child) for _, child in children(value))
