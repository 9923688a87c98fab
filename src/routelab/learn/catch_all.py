"""A label such as "other" or "out of scope", recognised by how unlike each other its texts are.

Labelled data holds few such texts and can never show their variety, while a wrong specific label
misroutes. So the label is favoured, but only as far as validation shows that to be nearly free.
"""

import numpy as np

from routelab.learn.arrays import Bools, Floats

_LEAST_ROWS = 3
_OUTLYING = 0.1
_SHIFTS = (3.0, 2.5, 2.0, 1.5, 1.0, 0.5)
_AFFORDABLE_LOSS = 0.002


def favour_catch_all(logits: Floats, truth: Bools, nearest: Floats) -> Floats:
    """Compute what to add to each label's logit, from out-of-fold logits and similarities."""
    shifts = np.zeros(truth.shape[1])
    labels, counts = truth.argmax(axis=1), truth.sum(axis=0)
    rare = np.flatnonzero((counts >= _LEAST_ROWS) & (counts < _OUTLYING * len(labels)))
    if not len(rare):
        return shifts
    # The median, but with three or four texts it takes three outlying ones all the same.
    ordered = [np.sort(nearest[labels == label]) for label in rare]
    typical = [max(np.median(values), values[_LEAST_ROWS - 1]) for values in ordered]
    label = rare[np.argmin(typical)]
    if min(typical) > np.quantile(nearest[labels != label], _OUTLYING / 2):
        return shifts
    least = np.mean(logits.argmax(axis=1) == labels) - _AFFORDABLE_LOSS
    for shift in _SHIFTS:
        shifts[label] = shift
        if np.mean((logits + shifts).argmax(axis=1) == labels) >= least:
            return shifts
    return 0 * shifts
