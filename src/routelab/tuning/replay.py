"""What would a new config have done with the stored traffic?"""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.analysis.result import Result, with_interval
from routelab.analysis.texts import Texts
from routelab.catalog.prices import cost_of
from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.progress import Progress
from routelab.evaluation.design import Design
from routelab.evaluation.intervals import paired, proportion
from routelab.routing.rules import Policy
from routelab.store.queries import Window
from routelab.store.runs import StoredItem
from routelab.store.traffic import Passage, items_in_time_order, passages
from routelab.tuning.replayer import ASSUMED_OUTPUT_TOKENS, Outcome, Replayer, route_name, usage_of
from routelab.tuning.stored_answers import StoredAsker, reusable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_FLIPS_LISTED = 10_000
_MOST_BARS = 12


class Replay(Result):
    """`frame` has a row for each change of route, and `flips` one for each request that changed."""

    title = "Replay"

    def __init__(
        self,
        connection: Connection,
        config: Config,
        against: Config | None,
        window: Window,
        trust_names: bool,
        texts: Texts,
        progress: Progress,
    ) -> None:
        self._texts = texts
        self.new, self.old = Replayer(config), Replayer(against) if against else None
        self._before = "the old config" if against else "what was recorded"
        self.requests = self.undecided = self._guessed = self._unpriced = 0
        self._routes: Counter[str] = Counter()
        self._stages: Counter[str] = Counter()
        self._costs = [0.0, 0.0]
        self._compared: list[tuple[int, int, bool]] = []
        self._flips: list[tuple[int, str, str, str, bool | None, bool | None]] = []
        self._sessions: dict[str, int] = {}

        ids = items_in_time_order(connection, window)
        progress.start("Replaying", len(ids))
        asker = StoredAsker(connection)
        wanted = reusable(connection, [it.router for it in self.replayers], trust_names)
        for passage in passages(connection, ids, wanted):
            asker.passage = passage
            self._take(passage, asker)
            progress.advance()
        self._facts = self._measure()
        self.notes = self._notes()

    @property
    def replayers(self) -> list[Replayer]:
        return [self.new, self.old] if self.old else [self.new]

    def gaps(self, asked: Collection[tuple[str, int]]) -> list[tuple[Classifier, list[StoredItem]]]:
        """The calls that would decide more requests, less those by version and item in `asked`."""
        found = []
        for replayer in self.replayers:
            for name, items in replayer.missing.items():
                classifier = replayer.router.stack.classifiers[name]
                if waiting := [it for it in items if (classifier.version, it.id) not in asked]:
                    found.append((classifier, waiting))
        return found

    def _take(self, passage: Passage, asker: StoredAsker) -> None:
        if passage.recorded.decided_by == "request":  # It was too malformed to be routed.
            return
        self.requests += 1
        after = self.new.replay(passage, asker)
        before = self.old.replay(passage, asker) if self.old else self._as_recorded(passage, after)
        if after is None or (self.old and before is None):
            self.undecided += 1
            return
        self._routes[after.route] += 1
        self._stages[after.stage] += 1
        if before is None:
            return
        session = (
            self._sessions.setdefault(passage.session, len(self._sessions) + 1)
            if passage.session
            else 0
        )
        self._compared.append((session, passage.text_id, before.route != after.route))
        if before.cost is None or after.cost is None:
            self._unpriced += 1
        else:
            self._costs = [self._costs[0] + before.cost, self._costs[1] + after.cost]
            self._guessed += passage.recorded.input_tokens is None
        if before.route != after.route:
            ideal = self.new.ideal(passage, asker) if passage.labels else None
            old_ideal = self.old.ideal(passage, asker) or ideal if self.old and ideal else ideal
            was, now = (before.route == old_ideal, after.route == ideal) if ideal else (None, None)
            self._flips.append((passage.id, before.route, after.route, after.stage, was, now))

    def _as_recorded(self, passage: Passage, after: Outcome | None) -> Outcome | None:
        """Priced from the same catalog as the replay, so that only a change of route shows."""
        was = passage.recorded
        if (route := route_name(was.status, was.provider, was.model)) is None:
            return None
        if after is not None and after.route == route:
            return after
        row = self.new.config.catalog.get((was.provider or "", was.model or ""))
        cost = 0.0 if not was.provider else cost_of(usage_of(passage), row) if row else was.cost_usd
        asked = (
            verdict.cost_usd
            for said in passage.verdicts.values()
            for verdict in list(said.values())[:1]
        )
        return Outcome(
            route, None if cost is None else cost + sum(filter(None, asked)), was.decided_by or ""
        )

    def _measure(self) -> dict[str, Any]:
        sessions, texts, flipped = np.array(self._compared, dtype=np.int64).reshape(-1, 3).T
        design = Design.of(len(flipped), sessions, texts)
        labelled = (
            np.flatnonzero(flipped)[[it[4] is not None for it in self._flips]]
            if self._flips
            else flipped[:0]
        )
        was, now = (
            np.array([it[side] for it in self._flips if it[4] is not None], dtype=bool)
            for side in (4, 5)
        )
        test = paired(now, was, design.take(labelled))
        priced = len(flipped) > self._unpriced
        rules = [
            rule
            for link in self.new.router.links
            if isinstance(link, Policy)
            for rule in link.rules
        ]
        return {
            "requests": self.requests,
            "undecided": self.undecided,
            "compared": len(flipped),
            "flipped": len(self._flips),
            **with_interval("flip_rate", proportion(flipped.astype(bool), design)),
            "labelled_flips": len(labelled),
            "fixed": test.only_first,
            "broken": test.only_second,
            "p_value": test.p_value,
            "cost_before_usd": self._costs[0] if priced else None,
            "cost_after_usd": self._costs[1] if priced else None,
            "routes": dict(self._routes.most_common()),
            "decided_by": dict(self._stages.most_common()),
            "rules": [
                {
                    "router": it.router,
                    "rule": it.name,
                    "when": it.spelled,
                    "fired": self.new.fired[it],
                }
                for it in rules
            ],
            "never_fired": [f"{it.router}/{it.name}" for it in rules if not self.new.fired[it]],
        }

    def _notes(self) -> list[str]:
        notes = []
        for classifier, items in self.gaps(()):
            assert isinstance(classifier, Remote)
            inputs = {classifier.read(it.request) for it in items}
            costs = [classifier.estimate_cost(text) for text in inputs]
            price = (
                "price unknown"
                if None in costs
                else f"about {say.dollars(sum(filter(None, costs)))}"
            )
            notes.append(
                f"This version of {classifier.name} has not judged "
                f"{say.count(len(items), 'request')}. --call would make "
                f"{say.count(len(inputs), 'call')} ({price}); --trust-names reuses any verdict of that name."
            )
        if self.undecided and not notes:
            notes.append(
                "The undecided requests have no whole text, so a changed classifier cannot be run on them."
            )
        if self._guessed:
            notes.append(
                f"For {self._guessed:,} requests with no recorded usage, "
                f"{ASSUMED_OUTPUT_TOKENS} output tokens are assumed."
            )
        if self._unpriced:
            notes.append(
                f"The costs leave out {say.count(self._unpriced, 'request')} whose route has no price."
            )
        if self._facts["labelled_flips"]:
            notes.append(
                "A route counts as right if the rules would give it for the item's labels."
            )
        return list(dict.fromkeys(notes))

    @cached_property
    def _flip_table(self) -> pd.DataFrame:
        table = pd.DataFrame(
            self._flips, columns=["item", "from", "to", "decided_by", "was_right", "is_right"]
        )
        was, now = table.pop("was_right"), table.pop("is_right")
        return table.assign(fixed=was.eq(False) & now.eq(True), broken=was.eq(True) & now.eq(False))

    @property
    def frame(self) -> pd.DataFrame:
        grouped = self._flip_table.groupby(["from", "to"], as_index=False)
        table = grouped.agg(
            requests=("item", "size"), fixed=("fixed", "sum"), broken=("broken", "sum")
        )
        return table.sort_values("requests", ascending=False, ignore_index=True)

    @property
    def flips(self) -> pd.DataFrame:
        """Up to 10,000 requests whose route changed, the broken ones first."""
        table = self._flip_table.sort_values(
            "broken", ascending=False, kind="stable", ignore_index=True
        )[:_MOST_FLIPS_LISTED]
        return pd.concat(
            [self._texts.of(table["item"].to_numpy(np.int64)), table.drop(columns="item")], axis=1
        )

    def _conclude(self) -> str:
        facts = self._facts
        if facts["compared"]:
            rate = say.percent_range([facts[f"flip_rate{end}"] for end in ("", "_low", "_high")])
            sentences = [
                f"Against {self._before}, {facts['flipped']:,} of {facts['compared']:,} routes flip: {rate}."
            ]
        else:
            sentences = [
                f"{self.requests - self.undecided:,} of {say.count(self.requests, 'request')} were routed."
            ]
            if self._routes:
                sentences.append(
                    "No route is recorded for them; --against OLD.yaml gives something to compare with."
                )
        if facts["labelled_flips"]:
            sentences.append(
                f"Of the {facts['labelled_flips']:,} that have labels, {facts['fixed']:,} are fixed and "
                f"{facts['broken']:,} broken (p = {facts['p_value']:.2g})."
            )
        if (before := facts["cost_before_usd"]) and facts["cost_after_usd"] != before:
            after = facts["cost_after_usd"]
            sentences.append(
                f"Their cost goes from {say.dollars(before)} to {say.dollars(after)} ({after / before - 1:+.1%})."
            )
        if self.undecided:
            sentences.append(
                f"{say.count(self.undecided, 'request')} could not be decided from stored verdicts."
            )
        if facts["never_fired"] and self._routes:
            sentences.append(f"Rules that never fire: {say.listing(facts['never_fired'])}.")
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        return self._facts | {"changes": self.frame}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Routes that flip": self.frame,
            "Where the new config sends requests": pd.DataFrame(
                self._routes.most_common(), columns=["route", "requests"]
            ),
            "Rules": pd.DataFrame(self._facts["rules"]),
        }

    @property
    def _figure_rows(self) -> int:
        return min(len(self.frame) or len(self._routes), _MOST_BARS)

    def _draw(self, ax: "Axes") -> None:
        from routelab.analysis import figures as draw

        changes = self.frame.head(_MOST_BARS)
        if len(changes):
            draw.bars(
                ax, (changes["from"] + " → " + changes["to"]).tolist(), changes["requests"].tolist()
            )
            draw.label(ax, f"Routes that flip (n = {self._facts['compared']:,})", "Requests")
        elif routes := dict(self._routes.most_common(_MOST_BARS)):
            draw.bars(ax, list(routes), list(routes.values()))
            draw.label(ax, f"Where requests go (n = {self._routes.total():,})", "Requests")
        else:
            draw.nothing(ax, "No request could be routed.")
