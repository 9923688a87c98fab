import os
from pathlib import Path

import pytest
from hypothesis import settings

from routelab import Workbench

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """Other people's data and configs, which are not part of this repository."""
    folder = (ROOT / os.environ.get("ROUTELAB_SHARED", "../shared")).resolve()
    if not folder.is_dir():
        pytest.skip("ROUTELAB_SHARED does not name a folder of public data and peer configs")
    return folder


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["ROUTELAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def no_default_store(monkeypatch):
    monkeypatch.delenv("ROUTELAB_STORE", raising=False)


@pytest.fixture
def lab(tmp_path):
    with Workbench(tmp_path / "store.db", progress=False) as bench:
        yield bench
