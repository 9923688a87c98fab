import os
import uuid

import pytest
from sqlalchemy import create_engine, make_url


@pytest.fixture
def postgres(request):
    """The URL of a new, empty database. An indirect parameter names its encoding."""
    if not (server := os.environ.get("ROUTELAB_TEST_POSTGRES")):
        pytest.skip("ROUTELAB_TEST_POSTGRES does not name a PostgreSQL server")
    name = f"test_{uuid.uuid4().hex}"
    engine = create_engine(server, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        encoding = getattr(request, "param", None)
        options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0" if encoding else ""
        connection.exec_driver_sql(f"CREATE DATABASE {name} {options}")
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()
