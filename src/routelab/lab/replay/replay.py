"""What would a new config have done with the stored traffic?"""

import math
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.catalog.prices import cost_of
from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.errors import TooLittleDataError
from routelab.core.garbage import fewer_collections
from routelab.core.progress import Progress
from routelab.evaluation.intervals import finding, paired, proportion
from routelab.lab.evidence.related import find_related
from routelab.lab.evidence.texts import Texts
from routelab.lab.replay.replayer import (
    ASSUMED_OUTPUT_TOKENS,
    Outcome,
    Replayer,
    route_name,
    usage_of,
)
from routelab.lab.replay.stored_answers import StoredAnswers, recorded_answers, reusable
from routelab.lab.results.result import Result, interval_of, with_interval
from routelab.routing.rules import Policy
from routelab.store.database import store_of
from routelab.store.queries import Window, item_numbers
from routelab.store.runs import StoredItem
from routelab.store.traffic import (
    StoredRequest,
    has_pinned_requests,
    items_in_time_order,
    stored_requests,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_FLIPS_LISTED = 10_000
_MOST_BARS = 12


class _Flip(NamedTuple):
    item: int
    before: str
    after: str
    decided_by: str
    was_right: bool | None
    is_right: bool | None
    weight: float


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
        pinned = has_pinned_requests(connection)
        self.new = Replayer(config, pinned)
        self.old = Replayer(against, pinned) if against else None
        self._before = "the old config" if against else "what was recorded"
        self.requests = self.undecided = self._textless = self._guessed = self._unpriced = 0
        self._routes: Counter[str] = Counter()
        self._stages: Counter[str] = Counter()
        self._costs = [0.0, 0.0]
        self._compared: list[int] = []
        self._flips: list[_Flip] = []
        self._trained_on = self._changed_rule = 0

        if not (ids := items_in_time_order(connection, window)):
            raise TooLittleDataError(
                f"There is no traffic to replay{' in that window' * bool(window)}."
            )
        progress.start("Replaying", len(ids))
        self._use_up_budgets_before(connection, window)
        trusted = self.old.router.stack.classifiers if self.old and trust_names else {}
        asker = StoredAnswers(connection, {name: it.version for name, it in trusted.items()})
        wanted = reusable(connection, [it.router.stack for it in self.replayers], trust_names)
        with fewer_collections():
            for stored_request in stored_requests(connection, ids, wanted):
                asker.turn_to(stored_request)
                self._take(stored_request, asker)
                progress.advance()
        self._facts = self._measure(connection, window)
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

    def _use_up_budgets_before(self, connection: Connection, window: Window) -> None:
        budgeted = [it for it in self.replayers if it.config.settings.budgets]
        if window.since is None or not budgeted:
            return
        since = datetime.fromtimestamp(window.since // 10**6, UTC)
        month = int(datetime(since.year, since.month, 1, tzinfo=UTC).timestamp()) * 10**6
        earlier = items_in_time_order(connection, Window(month, window.since))
        for stored_request in stored_requests(connection, earlier, {}):
            for replayer in budgeted:
                replayer.charge_as_recorded(stored_request)

    def _take(self, stored_request: StoredRequest, asker: StoredAnswers) -> None:
        if stored_request.recorded.decided_by == "request":  # It was too malformed to be routed.
            return
        self.requests += 1
        after = self.new.replay(stored_request, asker)
        before = (
            self.old.replay(stored_request, asker)
            if self.old
            else self._as_recorded(stored_request)
        )
        if after is None or (self.old and before is None):
            self.undecided += 1
            self._textless += not stored_request.has_text
            return
        self._routes[after.route] += 1
        self._stages[after.stage] += 1
        trained_on = after.trained_on or bool(before and before.trained_on)
        self._trained_on += trained_on
        if before is None:
            return
        self._compared.append(stored_request.id)
        if before.cost is None or after.cost is None:
            self._unpriced += 1
        else:
            self._costs = [self._costs[0] + before.cost, self._costs[1] + after.cost]
            self._guessed += stored_request.recorded.input_tokens is None and bool(
                before.cost or after.cost
            )
        if before.route != after.route:
            was, now = None, None
            if stored_request.labels and not trained_on:
                was, now = self._grade(stored_request, asker, before.route, after.route)
            flip = before.route, after.route, after.stage, was, now, stored_request.label_weight
            self._flips.append(_Flip(stored_request.id, *flip))

    def _grade(
        self, stored_request: StoredRequest, asker: StoredAnswers, before: str, after: str
    ) -> tuple[bool, bool] | tuple[None, None]:
        """Whether each route is the one that its rules give for the request's labels."""
        if (right := self.new.route_for(stored_request, asker, stored_request.labels)) is None:
            return None, None
        if self.old:
            was_right = self.old.route_for(stored_request, asker, stored_request.labels) or right
            return before == was_right, after == right
        # The old rules are unknown, so the new ones can grade only where they act as those did.
        if self.new.route_for(stored_request, asker, recorded_answers(stored_request)) != before:
            self._changed_rule += 1
            return None, None
        return before == right, after == right

    def _as_recorded(self, stored_request: StoredRequest) -> Outcome | None:
        """Priced from the same catalog as the replay, so that a new price list does not show."""
        was = stored_request.recorded
        if (route := route_name(was.status, was.provider, was.model)) is None:
            return None
        cost: float | None = 0.0
        if was.provider and was.decided_by != "cache":
            row = self.new.config.catalog.get((was.provider, was.model or ""))
            cost = cost_of(usage_of(stored_request), row) if row else was.cost_usd
        asking = sum(stored_request.asked.values())
        return Outcome(route, None if cost is None else cost + asking, was.decided_by or "")

    def _measure(self, connection: Connection, window: Window) -> dict[str, Any]:
        items = item_numbers(connection, window)
        at = items.index.get_indexer(pd.Index(self._compared))
        flipped = np.isin(self._compared, [flip.item for flip in self._flips])
        related = find_related(store_of(connection), items, at)
        design = related.design(at, np.ones(len(at)))
        labelled = [flip for flip in self._flips if flip.was_right is not None]
        test = paired(
            np.array([flip.is_right for flip in labelled], dtype=bool),
            np.array([flip.was_right for flip in labelled], dtype=bool),
            related.design(
                items.index.get_indexer(pd.Index([flip.item for flip in labelled])),
                np.array([flip.weight for flip in labelled]),
            ),
        )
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
            **with_interval("flip_rate", proportion(flipped, design)),
            "labelled_flips": len(labelled),
            "fixed": test.only_first,
            "broken": test.only_second,
            "p_value": test.p_value,
            "finding": finding(test.difference, test.p_value),
            "trained_on": self._trained_on,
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
        if self._textless:
            notes.append(
                f"{say.count(self._textless, 'undecided request has', 'undecided requests have')} no "
                "whole text, so no call would help. --trust-names reuses verdicts of other versions."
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
            whose = "its config's rules" if self.old else "the new rules"
            notes.append(f"A route counts as right if {whose} would give it for the item's labels.")
        if self._changed_rule:
            notes.append(
                f"{say.count(self._changed_rule, 'labelled flip is', 'labelled flips are')} not "
                "graded, since the rules may have changed. --against OLD.yaml grades them."
            )
        return list(dict.fromkeys(notes))

    @cached_property
    def _flip_table(self) -> pd.DataFrame:
        table = pd.DataFrame(self._flips, columns=_Flip._fields).drop(columns="weight")
        table = table.rename(columns={"before": "from", "after": "to"})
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
            rate = say.percent_range(interval_of(facts, "flip_rate"))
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
                f"{facts['broken']:,} broken (p = {facts['p_value']:.2g}), so the new config is {facts['finding']}."
            )
        if self._trained_on:
            sentences.append(
                f"A local model was trained on {say.count(self._trained_on, 'request')} of these, "
                "so they count as neither fixed nor broken, and it will be less sure of new ones."
            )
        before, after = facts["cost_before_usd"], facts["cost_after_usd"]
        if before and not math.isclose(before, after):
            sentences.append(
                f"The cost goes from {say.dollars(before)} to {say.dollars(after)} ({after / before - 1:+.1%})."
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
        from routelab.lab.results import figures as draw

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
