"""Outliers among the first texts to label."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from routelab.learn.covering import most_covering, outliers_first, with_outliers


def test_texts_that_resemble_no_others_are_picked_only_as_outliers():
    rng = np.random.default_rng(0)
    subjects = rng.normal(size=(40, 200)).repeat(10, axis=0)
    strays = rng.normal(size=(4, 200))
    points = normalize(np.vstack([subjects + 0.5 * rng.normal(size=subjects.shape), strays]))
    allowed = np.ones(len(points), dtype=bool)

    covering = most_covering([points], np.ones(len(points)), allowed, np.arange(0), {}, 40)
    picks = with_outliers(covering, outliers_first(points), allowed, {})

    assert sorted(row // 10 for row in covering) == list(range(40))
    assert sorted(picks[5::10]) == [400, 401, 402, 403]
    assert [row for row in picks if row < 400] == covering


@pytest.mark.parametrize(
    ("of_outliers", "goes_on"),
    [([0, 1, 0], True), ([0, 1] * 4, False), ([0, 1, 0, 1, 0, 1, 0, 2], True)],
)
def test_outliers_stop_once_several_have_had_only_the_usual_labels(of_outliers, goes_on):
    labels = dict(enumerate(of_outliers)) | {row: row % 2 for row in range(50, 80)}
    allowed = ~np.isin(np.arange(100), list(labels))
    covering = list(range(80, 90))

    picks = with_outliers(covering, np.arange(100), allowed, labels)

    assert set(picks) - set(covering) == ({len(of_outliers)} if goes_on else set())
