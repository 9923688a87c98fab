"""The rule for which label counts, and a split queue, on PostgreSQL."""

import pytest

from routelab import Workbench
from tests.labelling.conftest import fill
from tests.labelling.test_labellers import (
    test_a_split_gives_even_shares_with_the_chosen_overlap,
    test_every_reader_follows_the_rule_and_an_export_keeps_it,
    test_undoing_a_correction_restores_the_votes_and_the_choices,
)

__all__ = [
    "fill",
    "test_a_split_gives_even_shares_with_the_chosen_overlap",
    "test_every_reader_follows_the_rule_and_an_export_keeps_it",
    "test_undoing_a_correction_restores_the_votes_and_the_choices",
]


@pytest.fixture
def lab(postgres):
    with Workbench(postgres, progress=False) as bench:
        yield bench
