"""Counters in plain dictionaries, put into Prometheus's format only when someone asks."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric, core, generate_latest
from prometheus_client.registry import Collector

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0)
_COUNTERS = {
    "requests": ("Requests, by how they ended.", ("status", "decided_by", "provider", "model")),
    "denied": ("Calls refused for lack of a key, or because a web page made them.", ("status",)),
    "upstream_failures": ("Attempts at a provider that failed.", ("provider", "status")),
    "verdicts": ("Verdicts given.", ("classifier", "outcome")),
    "cost_usd": ("Known spending on answers.", ("provider",)),
    "rows_recorded": ("Rows written to the store.", ()),
    "rows_lost": ("Rows that the store could not take.", ()),
    "shadows_skipped": ("Shadow calls left out because too many were in flight.", ()),
    "reloads": ("Attempts to reload.", ("result",)),
}


class Metrics(Collector):
    def __init__(self) -> None:
        self.counts: dict[str, dict[tuple[object, ...], float]] = {
            name: defaultdict(float) for name in _COUNTERS
        }
        self.gauges: dict[str, float] = {}
        self._buckets, self._seconds = [0] * (len(_SECONDS) + 1), 0.0

    def add(self, name: str, *labels: object, amount: float = 1) -> None:
        self.counts[name][labels] += amount

    def total(self, name: str) -> int:
        return int(sum(self.counts[name].values()))

    def observe(self, seconds: float) -> None:
        self._buckets[bisect_left(_SECONDS, seconds)] += 1
        self._seconds += seconds

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        worker = str(os.getpid())  # Each worker counts its own.
        for name, (about, labels) in _COUNTERS.items():
            counter = core.CounterMetricFamily(
                f"routelab_{name}", about, labels=[*labels, "worker"]
            )
            for values, amount in (self.counts[name] or ({} if labels else {(): 0})).items():
                counter.add_metric([*map(str, values), worker], amount)
            yield counter
        for name, value in self.gauges.items():
            about = name.replace("_", " ").capitalize() + "."
            gauge = core.GaugeMetricFamily(f"routelab_{name}", about, labels=["worker"])
            gauge.add_metric([worker], value)
            yield gauge
        histogram = core.HistogramMetricFamily(
            "routelab_request_seconds", "From request to last byte.", labels=["worker"]
        )
        buckets = zip([*map(str, _SECONDS), "+Inf"], accumulate(self._buckets), strict=True)
        histogram.add_metric([worker], list(buckets), self._seconds)
        yield histogram
