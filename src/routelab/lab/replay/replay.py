"""Send stored traffic through a new config, and compare its routes with the old ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.catalog.prices import cost_of
from routelab.classifiers.remote import Remote
from routelab.config.loader import load_config
from routelab.core import wording as say
from routelab.core.errors import TooLittleDataError
from routelab.core.garbage import fewer_collections
from routelab.core.interface import option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.evaluation.intervals import finding, paired, proportion
from routelab.lab.evidence.related import find_related
from routelab.lab.evidence.texts import Texts
from routelab.lab.replay.replayer import (
    ASSUMED_OUTPUT_TOKENS,
    Replayed,
    Replayer,
    route_name,
    usage_of,
)
from routelab.lab.replay.result import Replay
from routelab.lab.replay.stored_answers import StoredAnswers, recorded_answers, reusable
from routelab.lab.results.result import with_interval
from routelab.lab.running.trial import Allowance, trial
from routelab.store.database import store_of
from routelab.store.queries import Window, item_numbers
from routelab.store.runs import StoredItem
from routelab.store.traffic import (
    StoredRequest,
    has_pinned_requests,
    items_in_time_order,
    stored_requests,
)


def replay(
    texts: Texts,
    config: ConfigSource,
    against: ConfigSource | None,
    window: Window,
    trust_names: bool,
    allowance: Allowance | None,
    progress: Progress,
) -> Replay:
    """Replay the traffic in `window`. With an `allowance`, pay for the verdicts that are missing."""
    configs = [load_config(path) for path in (config, against) if path is not None]

    def once() -> tuple[_Tally, Replay]:
        with texts.store.read() as connection:
            pinned = has_pinned_requests(connection)
            tally = _Tally([Replayer(loaded, pinned) for loaded in configs])
            _send_traffic(connection, tally, window, trust_names, progress)
            return tally, _result(connection, tally, window, texts)

    async def with_calls(allowance: Allowance) -> Replay:
        # An answer can open the gate of the next classifier, so it takes a few rounds.
        tally, result = once()
        async with trial(texts.store, allowance, progress) as asking:
            asked: set[tuple[str, int]] = set()
            while not asking.stopped and (gaps := list(tally.gaps(asked))):
                for classifier, items in gaps:
                    await asking.ask(classifier, items)
                    asked.update((classifier.version, item.id) for item in items)
                tally, result = once()
        stop = f" It stopped because {asking.stopped}." if asking.stopped else ""
        note = f"Paid calls made: {asking.calls.spending.calls:,}.{stop}"
        return replace(result, notes=(*result.notes, note))

    return run_sync(lambda: with_calls(allowance)) if allowance else once()[1]


class _Flip(NamedTuple):
    item: int
    before: str
    after: str
    decided_by: str
    weight: float
    was_right: bool | None = None
    is_right: bool | None = None


@dataclass
class _Tally:
    """The running totals of one pass over the traffic."""

    replayers: list[Replayer]
    """For the new config, and for the old one if it is given."""
    counts: Counter[str] = field(default_factory=Counter)
    training_labels: list[int] = field(default_factory=list)
    routes: Counter[str] = field(default_factory=Counter)
    stages: Counter[str] = field(default_factory=Counter)
    compared: list[int] = field(default_factory=list)
    flips: list[_Flip] = field(default_factory=list)
    cost_before: float = 0.0
    cost_after: float = 0.0

    def __post_init__(self) -> None:
        self.new, *others = self.replayers
        self.old = others[0] if others else None

    def gaps(self, asked: set[tuple[str, int]]) -> Iterator[tuple[Remote, list[StoredItem]]]:
        """List the calls that would decide more requests, but not those in `asked`."""
        for replayer in self.replayers:
            for name, items in replayer.missing.items():
                classifier = replayer.router.stack.classifiers[name]
                assert isinstance(classifier, Remote)
                if waiting := [
                    item for item in items if (classifier.version, item.id) not in asked
                ]:
                    yield classifier, waiting

    def add(self, stored: StoredRequest, answers: StoredAnswers) -> None:
        counts = self.counts
        counts["requests"] += 1
        after = self.new.replay(stored, answers)
        before = self.old.replay(stored, answers) if self.old else self._as_recorded(stored)
        if after is None or (self.old and before is None):
            counts["undecided"] += 1
            counts["without_text"] += not stored.has_text
            return
        self.routes[after.route] += 1
        self.stages[after.stage] += 1
        trained_on = after.trained_on or bool(before and before.trained_on)
        counts["trained_on"] += trained_on
        if trained_on and (stored.labels or stored.has_chosen_label):
            self.training_labels.append(stored.id)
        if before is None:
            return
        self.compared.append(stored.id)
        if before.cost is None or after.cost is None:
            counts["unpriced"] += 1
        elif before.cost or after.cost:
            self.cost_before += before.cost
            self.cost_after += after.cost
            counts["without_usage"] += stored.recorded.input_tokens is None
        if before.route != after.route:
            flip = _Flip(stored.id, before.route, after.route, after.stage, stored.label_weight)
            counts["chosen"] += stored.has_chosen_label
            can_grade = stored.labels and not trained_on
            self.flips.append(self._graded(flip, stored, answers) if can_grade else flip)

    def _graded(self, flip: _Flip, stored: StoredRequest, answers: StoredAnswers) -> _Flip:
        """A route is right if it is the one that its rules give for the request's labels."""
        if (right := self.new.route_for(stored, answers, stored.labels)) is None:
            return flip
        was_right = right
        if self.old:
            was_right = self.old.route_for(stored, answers, stored.labels) or right
        elif self.new.route_for(stored, answers, recorded_answers(stored)) != flip.before:
            # The old rules are unknown, so the new ones can grade only where they act as those did.
            self.counts["ungraded"] += 1
            return flip
        return flip._replace(was_right=flip.before == was_right, is_right=flip.after == right)

    def _as_recorded(self, stored: StoredRequest) -> Replayed | None:
        """Price the recorded route from the new catalog, so that a new price list does not show."""
        record = stored.recorded
        if (route := route_name(record.status, record.provider, record.model)) is None:
            return None
        cost: float | None = 0.0
        if record.provider and record.decided_by != "cache":
            prices = self.new.config.catalog.get((record.provider, record.model or ""))
            cost = cost_of(usage_of(stored), prices) if prices else record.cost_usd
        total = None if cost is None else cost + sum(stored.asked.values())
        return Replayed(route, total, record.decided_by or "")


def _send_traffic(
    connection: Connection, tally: _Tally, window: Window, trust_names: bool, progress: Progress
) -> None:
    if not (ids := items_in_time_order(connection, window)):
        where = " in that window" if window else ""
        raise TooLittleDataError(f"There is no traffic to replay{where}.")
    progress.start("Replaying", len(ids))
    budgeted = [replayer for replayer in tally.replayers if replayer.config.settings.budgets]
    if window.since is not None and budgeted:  # The month's earlier requests used up budgets too.
        since = datetime.fromtimestamp(window.since // 10**6, UTC)
        month = int(datetime(since.year, since.month, 1, tzinfo=UTC).timestamp()) * 10**6
        earlier = items_in_time_order(connection, Window(month, window.since))
        for stored in stored_requests(connection, earlier, {}):
            for replayer in budgeted:
                replayer.charge_as_recorded(stored)
    trusted = tally.old.router.stack.classifiers if tally.old and trust_names else {}
    answers = StoredAnswers(connection, {name: old.version for name, old in trusted.items()})
    stacks = [replayer.router.stack for replayer in tally.replayers]
    with fewer_collections():
        for stored in stored_requests(connection, ids, reusable(connection, stacks, trust_names)):
            if stored.recorded.decided_by != "request":  # That one was too malformed to be routed.
                answers.turn_to(stored)
                tally.add(stored, answers)
            progress.advance()


def _result(connection: Connection, tally: _Tally, window: Window, texts: Texts) -> Replay:
    flips, counts = pd.DataFrame(tally.flips, columns=_Flip._fields), tally.counts
    items = item_numbers(connection, window)
    compared = items.index.get_indexer(pd.Index(tally.compared))
    related = find_related(store_of(connection), items, compared)
    design = related.design(compared, np.ones(len(compared)))
    # Its answer on a near-duplicate of a training label, or later in that session, proves as little.
    suspects = np.append(flips["item"], tally.training_labels).astype(np.int64)
    is_training = np.arange(len(suspects)) >= len(flips)
    leaked = related.spread(items.index.get_indexer(pd.Index(suspects)), is_training)
    for column in ("was_right", "is_right"):
        flips[column] = np.where(leaked[: len(flips)], np.array(None), flips[column])
    graded = flips.dropna(subset="was_right")
    test = paired(
        graded["is_right"].to_numpy(bool),
        graded["was_right"].to_numpy(bool),
        related.design(
            items.index.get_indexer(pd.Index(graded["item"])), graded["weight"].to_numpy(float)
        ),
    )
    is_priced = len(compared) > counts["unpriced"]
    fired = {
        rule: tally.new.fired[rule] for policy in tally.new.router.policies for rule in policy.rules
    }
    facts: dict[str, Any] = {
        "compared": len(compared),
        "flipped": len(flips),
        **with_interval(
            "flip_rate", proportion(np.isin(tally.compared, flips["item"].tolist()), design)
        ),
        "labelled_flips": len(graded),
        "fixed": test.only_first,
        "broken": test.only_second,
        "p_value": test.p_value,
        "finding": finding(test.difference, test.p_value),
        "trained_on": counts["trained_on"],
        "cost_before_usd": tally.cost_before if is_priced else None,
        "cost_after_usd": tally.cost_after if is_priced else None,
        "routes": dict(tally.routes.most_common()),
        "decided_by": dict(tally.stages.most_common()),
        "rules": [rule.to_dict() | {"fired": times} for rule, times in fired.items()],
        "never_fired": [f"{rule.router}/{rule.name}" for rule, times in fired.items() if not times],
    }
    was, now = flips.pop("was_right"), flips.pop("is_right")
    changes = flips.drop(columns="weight").rename(columns={"before": "from", "after": "to"})
    changes = changes.assign(
        fixed=was.eq(False) & now.eq(True), broken=was.eq(True) & now.eq(False)
    )
    baseline = "the old config" if tally.old else "what was recorded"
    notes = tuple(dict.fromkeys(_notes(tally, len(graded))))
    return Replay(counts["requests"], counts["undecided"], baseline, facts, changes, texts, notes)


def _notes(tally: _Tally, graded: int) -> Iterator[str]:
    for classifier, items in tally.gaps(set()):
        inputs = {classifier.read(item.request) for item in items}
        costs = [classifier.estimate_cost(text) for text in inputs]
        price = (
            "price unknown" if None in costs else f"about {say.dollars(sum(filter(None, costs)))}"
        )
        yield (
            f"This version of {say.name(classifier.name)} has not judged {say.count(len(items), 'request')}. "
            f"{option('call', True)} would make {say.count(len(inputs), 'call')} ({price}). "
            f"{option('trust_names', True)} reuses any verdict of that name."
        )
    notes = {
        "without_text": "No call can decide {} whose whole text was not kept. "
        f"{option('trust_names', True)} reuses the verdicts of other versions.",
        "trained_on": "A local model was trained on {} here. They count as neither fixed nor "
        "broken, and it will be less sure of new ones.",
        "chosen": "Labels that were chosen for training are no fair sample. They are left out on "
        "{} whose route changed.",
        "without_usage": f"For {{}} with no recorded usage, {ASSUMED_OUTPUT_TOKENS} output tokens are assumed.",
        "unpriced": "The costs leave out {} whose route has no price.",
        "ungraded": "The rules may have changed, so the labels of {} cannot tell which route is "
        f"right. {option('against', 'OLD.yaml')} settles that.",
    }
    for key, note in notes.items():
        if tally.counts[key]:
            yield note.format(say.count(tally.counts[key], "request"))
    if graded:
        whose = "its config's rules" if tally.old else "the new rules"
        yield f"A route counts as right if {whose} would give it for the request's labels."
