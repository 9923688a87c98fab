"""Accuracy within parts of the traffic: by time, label, length and version."""

from collections.abc import Callable, Mapping
from datetime import UTC
from typing import Any

import numpy as np
import pandas as pd

from routelab.core.errors import DataError, suggest
from routelab.core.times import shown_zone, to_datetime
from routelab.evaluation.design import Ints
from routelab.evaluation.intervals import proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.scores import split_by
from routelab.lab.results.result import with_interval

SLICES = ("time", "label", "length", "version")
COLUMNS = ["slice", "classifier", "n", "accuracy", "accuracy_low", "accuracy_high"]
_LENGTHS = (0, 50, 200, 1000, 4000, 16000)
_HOUR = 3_600_000_000
_STEPS = (_HOUR, 24 * _HOUR, 168 * _HOUR, 672 * _HOUR, 2184 * _HOUR, 8736 * _HOUR)
_FIRST_MONDAY = 96 * _HOUR
_MOST_PERIODS = 31


def slice_accuracy(
    evidence: Evidence, by: str, versions: Mapping[int, str], models: Mapping[int, str]
) -> pd.DataFrame:
    if by not in SLICES:
        raise DataError(f'There is no slice "{by}". {suggest(by, SLICES, "slices")}')
    table: list[tuple[int, dict[str, Any]]] = []
    for judged in evidence.classifiers.values():
        rows, design = evidence.labelled(judged.at, judged.weight)
        keys, names = _keys(evidence, judged, by, versions, models)
        right = judged.right[rows]
        for key, among in split_by(keys[rows]):
            accuracy = proportion(right[among], design.take(among))
            cells = {"slice": names(key), "classifier": judged.name, "n": len(among)}
            table.append((key, cells | with_interval("accuracy", accuracy)))
    return pd.DataFrame(
        [row for _, row in sorted(table, key=lambda keyed: keyed[0])], columns=COLUMNS
    )


def _keys(
    evidence: Evidence,
    judged: ClassifierVerdicts,
    by: str,
    versions: Mapping[int, str],
    models: Mapping[int, str],
) -> tuple[Ints, Callable[[int], str]]:
    """A key for each verdict, and the function that names a key."""
    if by == "label":
        return evidence.label[judged.at], evidence.vocabulary.name
    if by == "version":
        span = max(models, default=0) + 1

        def version(key: int) -> str:
            known = (versions[key // span][:6], models.get(key % span))
            return " / ".join(filter(None, known)) or "unknown"

        return judged.column("classifier_id") * span + judged.column("model_version_id"), version
    if by == "length":
        length = evidence.items["length"].where(~evidence.items["cut"]).to_numpy()[judged.at]
        ends = [f"to {end - 1:,}" for end in _LENGTHS[1:]] + ["or more"]
        names = [
            "unknown",
            *(f"{start:,} {end}" for start, end in zip(_LENGTHS, ends, strict=True)),
        ]
        return np.searchsorted(_LENGTHS, np.nan_to_num(length, nan=-1), "right"), names.__getitem__

    moments = evidence.items["timestamp"]
    if (zone := shown_zone()) is not UTC:  # Count hours and days by that zone's clock.
        local = (
            pd.to_datetime(moments, unit="us", utc=True).dt.tz_convert(zone).dt.tz_localize(None)
        )
        moments = (local - pd.Timestamp(0)) // pd.Timedelta(microseconds=1)
    span = moments.max() - moments.min()
    step = next((step for step in _STEPS if not span / step > _MOST_PERIODS), _STEPS[-1])

    def period(key: int) -> str:
        form = "%Y-%m-%d %H:00" if step == _HOUR else "%Y-%m-%d"
        return "unknown" if key < 0 else to_datetime(key * step + _FIRST_MONDAY).strftime(form)

    keys = ((moments - _FIRST_MONDAY) // step).fillna(-1).to_numpy(np.int64)
    return keys[judged.at], period
