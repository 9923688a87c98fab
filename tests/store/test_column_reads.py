import numpy as np
import pandas as pd
import pytest
from sqlalchemy import select

from routelab.store import schema
from routelab.store.bulk import fetch, fetch_among
from routelab.store.column_reads import fetch_by_ids, fetch_columns
from tests.support import write_rows


@pytest.mark.parametrize("table", [schema.items, schema.verdicts, schema.labels])
def test_columns_hold_exactly_what_rows_do(lab, tmp_path, table):
    rng = np.random.default_rng(0)
    rows = [
        {"id": f'é"\\,{n}', "text": f"text {n}", "classifier": "a", "verdict": "x", "label": "y"}
        | ({"confidence": rng.random() ** 40, "session": "s\t😀"} if n % 2 else {})
        | ({"timestamp": "1969-12-31T23:59:59.999999Z"} if n % 3 else {})
        for n in range(40)
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    query = select(*(column for column in table.c if column.name != "probabilities"))

    with lab.store.read() as connection:
        for part in (query, query.where(table.c.id < 0)):
            found, expected = fetch_columns(connection, part), fetch(connection, part)
            pd.testing.assert_frame_equal(found, expected, check_exact=True)
        for ids in map(np.array, ([3, 5, 6], [1, 40])):
            found = fetch_by_ids(connection, query, table.c.id, ids)
            pd.testing.assert_frame_equal(found, fetch_among(connection, query, table.c.id, ids))
