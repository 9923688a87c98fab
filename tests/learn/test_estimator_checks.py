"""scikit-learn's own checks. They feed numbers, so each row is spelled as a text on its way in."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from routelab import LocalClassifier
from routelab.core.errors import DataError
from tests.learn.traffic import traffic


def spelled(rows):
    return [
        " ".join(
            f"{chr(97 + column % 26)}{step}x{round(value * step)}".replace("-", "m")
            for column, value in enumerate(row)
            for step in (1, 2, 4)
        )
        for row in rows
    ]


class OnNumbers(LocalClassifier):
    """It validates the numbers itself. All else that the checks see is `LocalClassifier`."""

    def fit(self, X, y, groups=None):
        return super().fit(spelled(validate_data(self, X)), y, groups)

    def predict_proba(self, X):
        check_is_fitted(self)
        return super().predict_proba(spelled(validate_data(self, X, reset=False)))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array = True, False
        return tags


@parametrize_with_checks([OnNumbers(encoder=None)])
def test_an_estimator_check(estimator, check):
    check(estimator)


def test_a_random_state_may_be_an_instance():
    texts, labels = traffic(90)
    first, second = (
        LocalClassifier(None, random_state=np.random.RandomState(0)).fit(texts, labels)
        for _ in range(2)
    )
    assert first.score(texts, labels) > 0.9
    assert first.model_.version == second.model_.version


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("random_state", "seed"), ("random_state", -1), ("max_error", "5%"), ("encoder", 3)],
)
def test_a_bad_parameter_is_named(parameter, value):
    with pytest.raises(DataError, match=parameter):
        LocalClassifier(None).set_params(**{parameter: value}).fit(*traffic(30))


@pytest.mark.parametrize("X", [None, 3, sparse.csr_array(np.ones((2, 1)))])
def test_input_that_is_no_list_of_texts_is_named(X):
    with pytest.raises(DataError, match="Expected a list of texts"):
        LocalClassifier(None).fit(X, ["a", "b"])
