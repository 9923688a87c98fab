"""A population of requests with a model and a call, whose true loss at any threshold is known."""

from unittest.mock import patch

import numpy as np

from routelab.evaluation.mean_test import Sample
from routelab.evaluation.no_worse import Forecast, certify_no_worse

TEACHERS = {
    # The call's probability of being right on a request where the model's is `p`.
    "worse": lambda p: p**2.2,
    "equal": lambda p: p,
    "a little over a point better": lambda p: p + 0.11 * (1 - p),
    "far better": lambda p: 1 - 0.15 * (1 - p),
}


class Population:
    def __init__(self, teacher, session=1, size=200_000, seed=0):
        rng, count = np.random.default_rng(seed), size // session

        def repeated(values):  # The turns of a session share most of their luck.
            own = rng.permutation(np.repeat(values, session))
            return np.where(rng.random(count * session) < 0.8, np.repeat(values, session), own)

        self.confidence = 1 - 0.7 * repeated(rng.beta(0.4, 2, count))
        model = repeated(rng.random(count)) < self.confidence
        call = repeated(rng.random(count)) < TEACHERS[teacher](self.confidence)
        self.loss = call.astype(float) - model
        self.differs = (self.loss != 0) | (~model & (rng.random(len(model)) < 0.5))
        self.session = session
        # The queue foresees most disagreements, and misses those that the call wins most often.
        foreseen = rng.random(len(model)) < np.where(self.loss > 0, 0.75, 0.95)
        self.sampling_weight = np.where(self.differs & foreseen, 3.0, 1.0)

    def true_loss(self, threshold):
        return 0.0 if threshold is None else np.mean(self.loss * (self.confidence >= threshold))

    def sessions(self, rng, requests):
        first = rng.integers(len(self.loss) // self.session, size=requests // self.session)
        return (first[:, None] * self.session + np.arange(self.session)).ravel()

    def sample(self, rows, values, weights):
        groups = np.unique(rows // self.session, return_inverse=True)[1]
        return Sample(self.confidence[rows], values[rows].astype(float), weights, groups)

    def certificates(self, seed, looks, queue=False):
        """One for each number of labels in `looks`, each with the labels of the one before."""
        rng = np.random.default_rng(seed)
        sizes = 1000 * self.session, 8000, 2000
        held, pool, validated = (self.sessions(rng, size) for size in sizes)
        traffic = self.sample(held, self.differs, np.ones(len(held)))
        validated = validated[self.differs[validated]]
        # The model's own forecast flatters it.
        forecast = Forecast(self.confidence[validated], self.loss[validated] - 0.3)
        weights = self.sampling_weight[pool] if queue else np.ones(len(pool))
        order = np.argsort(rng.random(len(pool)) / weights) if queue else np.arange(len(pool))
        for labels in looks:
            rows = pool[order[:labels]]
            labelled = self.sample(rows, self.loss, 1 / weights[order[:labels]])
            yield certify_no_worse(traffic, labelled, self.differs[rows], forecast)

    def run(self, draws, looks, queue=False):
        """How often the promise is ever broken, and the mean share answered at the last look."""
        broken, answered = 0, 0.0
        for seed in range(draws):
            with patch(
                "routelab.evaluation.no_worse.simulate_labels_needed"
            ):  # It is not tested here.
                found = list(self.certificates(seed, looks, queue))
            broken += any(self.true_loss(each.threshold) > 0.01 for each in found)
            answered += found[-1].coverage
        return broken / draws, answered / draws
