"""A verdict as a row of numbers, and its probabilities as bytes."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.core.verdict import TOKEN_COUNTS, Verdict
from routelab.store.names import Names
from routelab.store.schema import OUTCOMES

_PAIR = np.dtype([("label_id", "<i4"), ("probability", "<f8")])
_OUTCOME_CODES = {outcome: code for code, outcome in enumerate(OUTCOMES)}

VERDICT_COLUMNS = {
    "classifier_id": np.int64,
    "outcome": np.int64,
    "value_id": np.int64,
    "confidence": float,
    "score": float,
    "model_version_id": np.int64,
    "latency_ms": float,
    "cost_usd": float,
    "in_sample": bool,
    "sampled": bool,
    "probabilities": object,
    "rationale": object,
    "reason_code": object,
    **dict.fromkeys(TOKEN_COUNTS, float),
}


def verdict_row(names: Names, verdict: Verdict) -> tuple[Any, ...]:
    """The values of VERDICT_COLUMNS, with None for what is unknown."""
    return axis_and_verdict_row(names, verdict)[1:]


def axis_and_verdict_row(names: Names, verdict: Verdict) -> tuple[Any, ...]:
    axis = verdict.axis
    axis_id, classifier_id, value_id = names.answer(
        axis, verdict.classifier, verdict.type, verdict.version, verdict.value
    )
    return (
        axis_id,
        classifier_id,
        _OUTCOME_CODES[verdict.outcome],
        value_id,
        verdict.confidence,
        verdict.score,
        names.model_version(verdict.model_version) if verdict.model_version else None,
        verdict.latency_ms,
        verdict.cost_usd,
        verdict.in_sample,
        verdict.sampled,
        pack(names, axis, verdict.probabilities) if verdict.probabilities else None,
        verdict.rationale,
        verdict.reason_code and verdict.reason_code.value,
        verdict.input_tokens,
        verdict.output_tokens,
        verdict.cache_read_tokens,
        verdict.cache_write_tokens,
    )


def pack(names: Names, axis: str, probabilities: Mapping[str, float]) -> bytes:
    # Sorted, since hosts vary the order of keys and equal distributions should be equal bytes.
    pairs = sorted([(names.label(axis, name), p) for name, p in probabilities.items()])
    return struct.pack("<" + "id" * len(pairs), *chain.from_iterable(pairs))


def unpack(blob: bytes, names: Mapping[int, str]) -> dict[str, float]:
    unpacked: dict[str, float] = {}
    for label_id, p in struct.iter_unpack("<id", blob):
        name = names[label_id]  # Merged labels share one.
        unpacked[name] = unpacked.get(name, 0.0) + p
    return unpacked


@dataclass(frozen=True)
class Distributions:
    """Many packed distributions as three parallel arrays, one entry for each label of each."""

    row: NDArray[np.intp]
    label_id: NDArray[np.int32]
    probability: NDArray[np.float64]


def unpack_many(blobs: Sequence[bytes | None]) -> Distributions:
    present = [blob or b"" for blob in blobs]
    sizes = np.fromiter(map(len, present), np.intp, len(present)) // _PAIR.itemsize
    pairs = np.frombuffer(b"".join(present), _PAIR)
    return Distributions(
        np.repeat(np.arange(len(present)), sizes), pairs["label_id"], pairs["probability"]
    )
