"""The bill for a change that a tool proposes to a config."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.progress import Progress
from routelab.evaluation.design import Flags
from routelab.evaluation.queue import REPLAY_STREAM, random_keys
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.replay.billing import Sides, draw_up, usage_note
from routelab.lab.replay.passes import Pass, Passes, send_traffic
from routelab.lab.replay.reuse import axes_routed_by, require_same_names, unnamed_import_notes
from routelab.lab.results.bill import Bill
from routelab.store import queries
from routelab.store.queries import Window

MOST_REQUESTS = 30_000
MOST_LABELS = 10_000
_SAMPLED_CONVERSATIONS = 1500


@dataclass(frozen=True, eq=False)
class Baseline:
    """Today's config on the stored traffic, against which any number of changes can be billed."""

    connection: Connection
    config: Config
    evidence: Evidence
    window: Window
    progress: Progress = field(default_factory=Progress)
    monthly: float | None = None

    @cached_property
    def others(self) -> list[Evidence]:
        return other_evidence(self.connection, self.config, self.evidence, self.window)

    @cached_property
    def _has_label(self) -> Flags:
        flags: Flags = np.any([own.any_label for own in (self.evidence, *self.others)], axis=0)
        return flags

    @cached_property
    def weights(self) -> "pd.Series[float]":
        """The requests to replay, in time order. Of much traffic, whole conversations are drawn."""
        items = self.evidence.items
        sessions = items["session"].to_numpy()
        conversation = np.where(sessions, -sessions, items.index.to_numpy())
        keys = random_keys(np.unique(conversation, return_inverse=True)[1], REPLAY_STREAM)
        rate = min(MOST_REQUESTS / max(len(items), 1), 1.0)
        has_label = self._has_label & (keys * self._has_label.sum() <= MOST_LABELS)
        drawn = pd.Series(np.where(keys <= rate, 1 / rate, 0.0), items.index)
        kept = (keys <= rate) | np.isin(conversation, conversation[has_label])
        return drawn[kept].iloc[np.argsort(items["seen_at"].to_numpy()[kept], kind="stable")]

    @cached_property
    def passes(self) -> Passes:
        for evidence in (self.evidence, *self.others):
            require_same_names(evidence, self.config)
        ids = self.weights.index.tolist()
        return send_traffic(
            self.connection,
            [self.config],
            ids,
            self.progress,
            window=self.window,
        )

    @property
    def rows(self) -> pd.DataFrame:
        return self.passes.each[0].rows

    def replay(
        self,
        config: Config,
        ids: Collection[int] | None = None,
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
            in_service=self.config,
        ).each[0]

    def replay_held_out(self, tested: Iterable[tuple[Config, Sequence[int]]]) -> pd.DataFrame:
        """Route labelled requests, each by a config that was tuned without it, in its conversation."""
        openers, parts = self.rows["opener"], []
        for config, ids in tested:
            turns = openers.index[openers.isin(openers[openers.index.isin(ids)])]
            rows = self.replay(config, turns).rows
            parts.append(rows[rows.index.isin(ids)])
        return pd.concat(parts)

    def draw(self) -> "pd.Series[float]":
        """Draw whole conversations to try many configs on, and weight their requests.

        Each labelled one is kept.
        """
        weights, items = self.weights[self.passes.requests.index], self.evidence.items
        opener = self.rows["opener"].reindex(weights.index).fillna(weights.index.to_series())
        openers, own = np.unique(opener.to_numpy(np.int64), return_inverse=True)
        labelled = items.index[self._has_label]
        has_label = np.isin(openers, opener[opener.index.isin(labelled)])
        keys, factor = random_keys(openers, REPLAY_STREAM + 1), has_label.astype(float)
        others = np.flatnonzero(~has_label)
        drawn = others[np.argsort(keys[others])[:_SAMPLED_CONVERSATIONS]]
        factor[drawn] = len(others) / max(len(drawn), 1)
        return (weights * factor[own])[factor[own] > 0]

    def sides(self, after: pd.DataFrame, sample: "pd.Series[float] | None" = None) -> Sides:
        return Sides(self.rows, after, self.weights[self.passes.requests.index], sample)

    def bill(
        self,
        after: Pass,
        sample: "pd.Series[float] | None" = None,
        held_out: pd.DataFrame | None = None,
    ) -> Bill:
        sides = self.sides(after.rows, sample)
        bill = draw_up(self.evidence, sides, self.others, held_out=held_out, monthly=self.monthly)
        notes = [*bill.notes, *usage_note(self.passes.requests["has_usage"], bill)]
        notes += [*estimate_notes(self.passes.each[0], after), *fitted_notes(self.config, bill)]
        if missing := {*self.passes.each[0].replayer.missing, *after.replayer.missing}:
            notes.append(
                f"The table leaves out {say.percent(bill.left_out)} of requests, which lack a verdict of "
                f"{say.listing(map(say.name, sorted(missing)))}. Get those with {command('run')}."
            )
            notes += unnamed_import_notes(self.connection)
        if (self.weights != 1).any() and self.config.settings.budgets:
            notes.append("Only a sample of the traffic is replayed, so budgets fill too slowly.")
        return replace(bill, notes=tuple(notes))


def other_evidence(
    connection: Connection, config: Config, evidence: Evidence, window: Window
) -> list[Evidence]:
    """Load the other labelled axes that the config routes by."""
    axes = [axis for axis in queries.list_axes(connection) if axis.name in axes_routed_by(config)]
    return [
        load_evidence(connection, axis.name, window)
        for axis in axes
        if axis != evidence.axis and len(queries.current_labels(connection, axis, window))
    ]


def fitted_notes(config: Config, bill: Bill) -> list[str]:
    return [
        f"The correction of {say.name(entry.name)} was fitted on labels, which flatter its accuracy here."
        for entry in config.settings.classifiers
        if bill.after["n_labels"]
        and any(correction.fitted for correction in entry.config.correction.values())
    ]


def estimate_notes(*passes: Pass) -> list[str]:
    names = sorted({name for each in passes for name in +each.replayer.meter.estimated})
    note = "The calls of {} have no cost or tokens on record, so they are priced by their length."
    return [note.format(say.listing(map(say.name, names)))] if names else []
