import krippendorff
import numpy as np
import pandas as pd
import pytest

from routelab.evaluation.agreement import krippendorff_alpha, vote_counts
from tests.support import cli


def ratings(rng, people, items, shares, care=0.8, missing=0.3):
    """Each person gives the true label, or else guesses. NaN is no label."""
    truth, guesses = (
        rng.choice(len(shares), items, p=shares),
        rng.choice(len(shares), (people, items), p=shares),
    )
    given = np.where(rng.random(guesses.shape) < care, truth, guesses).astype(float)
    given[rng.random(given.shape) < missing] = np.nan
    return given


def alpha_of(given):
    people, items = np.nonzero(~np.isnan(given) & ((~np.isnan(given)).sum(axis=0) > 1))
    return krippendorff_alpha(vote_counts(items, given[people, items]))


@pytest.mark.parametrize("seed", range(10))
def test_alpha_equals_the_krippendorff_librarys(seed):
    rng = np.random.default_rng(seed)
    given = ratings(rng, rng.integers(2, 7), 60, rng.dirichlet(np.ones(rng.integers(2, 12)) * 3))
    expected = krippendorff.alpha(given, level_of_measurement="nominal")
    assert alpha_of(given).value == pytest.approx(expected, abs=1e-12)


def test_the_interval_of_alpha_covers():
    rng = np.random.default_rng(0)
    found = np.array(
        [alpha_of(ratings(rng, 2, 40, [0.6, 0.3, 0.1], missing=0)) for _ in range(300)]
    )
    assert ((found[:, 1] <= 0.8**2) & (found[:, 2] >= 0.8**2)).mean() >= 0.93


def test_agreement_from_the_store(lab):
    given = ratings(np.random.default_rng(0), 3, 80, [0.5, 0.3, 0.2])
    people, items = np.nonzero(~np.isnan(given))
    names = np.array(["code", "chat", "math"])[given[people, items].astype(int)]
    votes = pd.DataFrame({"id": items, "text": items, "labeller": people, "label": names})
    lab.import_(votes.astype(str))
    lab.set_label(items[0], "math", labeller="0")
    found = cli("agreement", "--store", lab.store.name, "--json").json
    assert found["alpha"] == pytest.approx(
        krippendorff.alpha(given, level_of_measurement="nominal")
    )

    sets = votes.groupby("id")["label"].agg(set)
    first = found["confused"][0]
    assert first["requests"] == sum({first["a"], first["b"]} <= labels for labels in sets)
    # Nothing matches the labellers better than each request's commonest label.
    shared = votes[votes.duplicated("id", keep=False)].groupby("id")["label"]
    best = shared.agg(lambda labels: labels.value_counts(normalize=True).max()).mean()
    assert found["same_label"] < best <= found["accuracy_ceiling"] + 1e-12 < 1
    assert lab.agreement().plot().patches


def test_too_little_to_go_on_is_said(lab, fill):
    fill(3)
    assert "unknown" in lab.agreement().conclusion() and lab.agreement()._repr_html_()
    lab.agreement().plot()
    lab.import_([{"id": "i0", "label": "code", "labeller": name} for name in ("ana", "ben")])
    assert lab.agreement()["alpha"] is None and "shows nothing" in lab.agreement().conclusion()
