"""The bill for a change that a tool proposes to a config."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.progress import Progress
from routelab.evaluation.queue import REPLAY_STREAM, random_keys
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.billing import Sides, draw_up, usage_note
from routelab.lab.replay.passes import Pass, Passes, send_traffic
from routelab.lab.results.bill import Bill
from routelab.store.queries import Window

MOST_REQUESTS = 30_000
MOST_LABELS = 10_000


@dataclass(frozen=True, eq=False)
class Baseline:
    """Today's config on the stored traffic, against which any number of changes can be billed."""

    connection: Connection
    config: Config
    evidence: Evidence
    window: Window
    progress: Progress = field(default_factory=Progress)
    labelled: Collection[int] = ()
    """The ids of requests with labels on other axes, which must be replayed too."""
    monthly: float | None = None

    @cached_property
    def weights(self) -> "pd.Series[float]":
        """The requests to replay, in time order. Of much traffic, whole conversations are drawn."""
        items = self.evidence.items
        sessions = items["session"].to_numpy()
        conversation = np.where(sessions, -sessions, items.index.to_numpy())
        keys = random_keys(np.unique(conversation, return_inverse=True)[1], REPLAY_STREAM)
        rate = min(MOST_REQUESTS / max(len(items), 1), 1.0)
        has_label = (self.evidence.any_label != 0) | items.index.isin(list(self.labelled))
        has_label &= keys * has_label.sum() <= MOST_LABELS
        drawn = pd.Series(np.where(keys <= rate, 1 / rate, 0.0), items.index)
        kept = (keys <= rate) | np.isin(conversation, conversation[has_label])
        return drawn[kept].iloc[np.argsort(items["seen_at"].to_numpy()[kept], kind="stable")]

    @cached_property
    def passes(self) -> Passes:
        ids = self.weights.index.tolist()
        return send_traffic(self.connection, [self.config], ids, self.progress, window=self.window)

    @property
    def rows(self) -> pd.DataFrame:
        return self.passes.each[0].rows

    def replay(
        self,
        config: Config,
        ids: Collection[int] | None = None,
        latencies: Mapping[str, float] | None = None,
    ) -> Pass:
        """Replay another config on the same requests, or on those among `ids`."""
        if ids is None and config is self.config:
            return self.passes.each[0]
        index = self.weights.index
        chosen = index if ids is None else index[index.isin(list(ids))]
        return send_traffic(
            self.connection,
            [config],
            chosen.tolist(),
            self.progress,
            window=self.window,
            latencies=latencies,
            in_service=self.config,
        ).each[0]

    def sides(self, after: pd.DataFrame, sample: "pd.Series[float] | None" = None) -> Sides:
        return Sides(self.rows, after, self.weights[self.passes.requests.index], sample)

    def bill(
        self,
        after: Pass,
        sample: "pd.Series[float] | None" = None,
        held_out: pd.DataFrame | None = None,
    ) -> Bill:
        sides = self.sides(after.rows, sample)
        bill = draw_up(self.evidence, sides, held_out=held_out, monthly=self.monthly)
        notes = [*bill.notes, *usage_note(self.passes.requests["has_usage"], bill)]
        notes += estimate_notes(self.passes.each[0], after)
        if missing := {*self.passes.each[0].replayer.missing, *after.replayer.missing}:
            notes.append(
                f"The table leaves out {say.percent(bill.left_out)} of requests, which lack a verdict of "
                f"{say.listing(map(say.name, sorted(missing)))}. Get those with {command('run')}."
            )
        if (self.weights != 1).any() and self.config.settings.budgets:
            notes.append("Only a sample of the traffic is replayed, so budgets fill too slowly.")
        return replace(bill, notes=tuple(notes))


def estimate_notes(*passes: Pass) -> list[str]:
    names = sorted({name for each in passes for name in +each.replayer.meter.estimated})
    note = "The calls of {} have no cost or tokens on record, so they are priced by their length."
    return [note.format(say.listing(map(say.name, names)))] if names else []
