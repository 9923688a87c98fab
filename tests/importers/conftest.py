import pandas as pd
import pytest

from routelab.store.schema import items, requests


@pytest.fixture
def served(lab):
    """The stored items with how each was served, as dicts, oldest first."""

    def read():
        with lab.store.read() as connection:
            query = items.outerjoin(requests).select().order_by(items.c.id)
            return [dict(row) for row in connection.execute(query).mappings()]

    return read


@pytest.fixture
def verdicts(lab):
    """Some columns of the stored verdicts, as tuples with None for what is missing."""

    def read(*columns, **selection):
        rows = lab.verdicts(**selection)[list(columns)].itertuples(index=False)
        return [tuple(None if pd.isna(cell) else cell for cell in row) for row in rows]

    return read
