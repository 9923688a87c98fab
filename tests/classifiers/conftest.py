from functools import partial

import pytest

from tests.classifiers.fakes import router_of


@pytest.fixture
def router(tmp_path):
    return partial(router_of, tmp_path)
