"""The items most worth labelling, one after another. Each answer is stored at once."""

import atexit
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from routelab.core.errors import DataError, StoreError
from routelab.core.verdict import encode_set
from routelab.lab.labelling.display import for_reading
from routelab.lab.labelling.rounds import (
    Card,
    Chooser,
    Plan,
    Round,
    RoundOptions,
    draw_round,
)
from routelab.store import draws, tabs
from routelab.store.assignments import open_assignments
from routelab.store.choices import as_known, choices_of, fix_keys, in_key_order
from routelab.store.database import Store
from routelab.store.labels import add_label, standing_of, undo_label
from routelab.store.names import Names
from routelab.store.renaming import check_names
from routelab.store.schema import LABELLED, SKIPPED, WAITING

_MAX_CHARS_SHOWN = 200_000
_TRAINING_ROUND = 50
"""How many labels a queue for training collects before it learns from them."""
_PLAN_AHEAD = 10
"""The widget starts to plan the next round when this many requests are left."""


@dataclass(frozen=True)
class Answer:
    item: int
    labels: list[str] | None
    """None for a skip."""
    round: Round
    """The round that drew the item."""
    label_id: int | None = None
    adds_a_label: bool = False


class LabelQueue:
    """Requests to label, one after another. A notebook shows the queue as a widget.

    Stop wherever you like: results are weighted correctly for any number of labels. Several queues
    ("tabs") may be open at once, in any processes. Each reserves the request that it shows.

    Attributes
    ----------
    axis : str
        The question that the labels answer.
    takes_several : bool
        Whether a request can have several labels, as on `tags`.
    choices : dict
        Each known label, with its description.
    earlier : int
        How many labels the axis had when the queue opened.

    Examples
    --------
    >>> queue = lab.label(10, axis="domain")
    >>> if queue.current:
    ...     queue.label("code")
    """

    def __init__(
        self,
        store: Store,
        options: RoundOptions,
        drawn: Round,
        source: str,
        chooser: Chooser | None = None,
    ) -> None:
        self._chooser = chooser
        self._next_plan: Future[Plan] | None = None
        self._store, self._round, self._source = store, drawn, source
        self._options, self._size = replace(options, axis=drawn.axis.name), options.size
        self._waiting = dict.fromkeys(drawn.ranks, drawn)
        """The items to come, in order, each with the round that drew it."""
        self._answered: list[Answer] = []
        self._lost_items = False
        """Whether items went to other tabs, so that another draw may have to make up for them."""
        self.shown: int | None = None
        """The item that `label` and `skip` answer."""
        self.axis, self.takes_several = drawn.axis.name, drawn.takes_several
        self.choices, self.earlier = dict(drawn.choices), drawn.earlier
        self._keys = drawn.keys

    def __len__(self) -> int:
        if self._chooser is not None:
            return min(self._size, self.done + len(self._waiting) + self._round.left_over)
        drew_all_remaining = len(self._round.ranks) < self._size
        if self._lost_items and not drew_all_remaining:
            return self._size
        return min(self._size, self.done + len(self._waiting))

    def __repr__(self) -> str:
        return f"LabelQueue({self.axis}: {self.done:,} of {len(self):,} done)"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = self._widget._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": repr(self)}, metadata

    @cached_property
    def _widget(self) -> Any:
        from routelab.lab.labelling.widget import LabelWidget

        return LabelWidget(self)

    @property
    def done(self) -> int:
        """How many requests were labelled or skipped."""
        return len(self._answered)

    @property
    def skipped(self) -> int:
        """How many requests were skipped."""
        return sum(answer.labels is None for answer in self._answered)

    @property
    def last(self) -> Answer | None:
        """The answer that `undo` would take back."""
        return self._answered[-1] if self._answered else None

    @property
    def current(self) -> Card | None:
        """The request to answer, or None at the end. It also changes if another tab takes it."""
        if self.shown is not None:
            with self._store.read() as connection:
                if not self._is_free(connection, self.shown):
                    self.shown = None
        if self.shown is None:
            self._advance()
        if self.shown is None:
            return None
        cards = self._round.cards(self._store, [self.shown])
        return cards[0] if cards else self.current  # Its text was erased just now.

    def cards(self, most: int | None = None) -> list[Card]:
        """List the requests to come. Another tab may get to them first.

        A queue with a teacher knows only the rest of its current round of 50.

        Parameters
        ----------
        most : int, optional
            How many to list. By default, all.
        """
        return self._round.cards(self._store, list(self._waiting)[: self._size - self.done][:most])

    def label(self, value: str | Sequence[str]) -> None:
        """Label the current request.

        Parameters
        ----------
        value : str or list of str
            One label, or any number on an axis that takes sets.
        """
        self._answer(as_known(check_names(value, self.axis), self.choices, self._round.renamed))

    def skip(self) -> None:
        """Pass over the current request. It does not come again."""
        self._answer(None)

    def undo(self) -> bool:
        """Take back this tab's last label or skip, and say whether that was done.

        If someone has labelled the item since, their label stays.
        """
        if (last := self.last) is None:
            return False
        with self._store.write() as connection:
            if is_own := self._take_back(connection, last):
                self._hold(connection, last.item)
        self._answered.pop()
        if is_own:
            self._waiting = {last.item: last.round} | self._waiting
            self._show(last.item)
        else:
            self._lost_items = True
        return is_own

    def release(self) -> None:
        """Let other tabs have the current request. The queue can still be used afterwards."""
        if self.shown is not None:
            with suppress(StoreError), self._store.write() as connection:  # The hold also expires.
                self._hold(connection, None)
            self._show(None)

    def another(self) -> "LabelQueue":
        """Open a queue like this one, with its own requests and undo history."""
        return open_drawn(self._store, self._options, self._source, self._chooser)

    def _apply(self, message: dict[str, Any]) -> None:
        """Carry out a message from the widget, unless it is about an item no longer shown."""
        if (action := message["action"]) == "show":
            return
        expected = (self.last and self.last.item) if action == "undo" else self.shown
        if message["item"] != expected:
            raise DataError("The queue had moved on. This is where it stands now.")
        if action == "label":
            self.label(message["labels"])
        elif action == "skip":
            self.skip()
        elif action == "undo" and not self.undo():
            raise DataError("Someone else has labelled that request since. Their label stays.")

    def _view_state(self) -> dict[str, Any]:
        card, last = self.current, self.last
        text = card and for_reading(card.text, _MAX_CHARS_SHOWN)
        certificate = None
        if self._chooser is not None:
            self._plan_ahead(self._chooser)
            drawn, planned = self._chooser.progress(len(self) - self.done)
            certificate = {"drawn": drawn, "planned": max(drawn, planned)}
        return {
            "axis": self.axis,
            "several": self.takes_several,
            "labeller": self._options.labeller,
            "choices": in_key_order(self.choices, self._keys),
            "size": len(self),
            "done": self.done,
            "skipped": self.skipped,
            "earlier": self.earlier,
            "reserved": 0 if len(self) else self._count_reserved(),
            "certificate": certificate,
            "last": last and {"item": last.item, "labels": last.labels},
            "card": card and {"item": card.item, "text": text, "cut": card.cut},
            "votes": card and card.votes and for_reading(card.votes, _MAX_CHARS_SHOWN),
        }

    def _count_reserved(self) -> int:
        with self._store.read() as connection:
            return open_assignments(connection, self._round.axis.id)["item_id"].nunique()

    def _plan_ahead(self, chooser: Chooser) -> None:
        """Plan the next round in the background, so that nobody waits for it.

        A script does not do this, so that its queue depends on the labels and not on their timing.
        """
        has_next = self.done + len(self._waiting) < len(self)
        if has_next and self._next_plan is None and len(self._waiting) <= _PLAN_AHEAD:
            worker = ThreadPoolExecutor(1, "routelab-queue")
            self._next_plan = worker.submit(chooser.plan, _TRAINING_ROUND, list(self._waiting))
            worker.shutdown(wait=False)

    def _answer(self, names: list[str] | None) -> None:
        if self.shown is None:
            self._advance()
        if (item := self.shown) is None:
            raise DataError("This round is finished.")
        is_new = not self.choices.keys() >= set(names or ())
        answer = Answer(item, names, self._waiting[item], adds_a_label=is_new)
        value = None
        if names is not None:
            value = encode_set(names) if self.takes_several else names[0]
        with self._store.write() as connection:
            answer = self._save(connection, answer, value)
            self._hold(connection, None)
            if is_new:
                self._update_choices(connection)
        self._answered.append(answer)
        del self._waiting[item]
        self._show(None)

    def _save(self, connection: Connection, answer: Answer, value: str | None) -> Answer:
        """Store a label, or a skip if `value` is None. A named label that comes late is a vote."""
        is_vote = value is not None and self._options.labeller is not None
        if not is_vote and not standing_of(connection, answer.round.axis.id, [answer.item]).empty:
            raise DataError("Someone else has labelled this request meanwhile. Their label stays.")
        if value is not None:
            answer = replace(answer, label_id=self._append(connection, answer, value))
        self._set_state(connection, answer, SKIPPED if value is None else LABELLED)
        return answer

    def _take_back(self, connection: Connection, answer: Answer) -> bool:
        """Undo an answer, and say whether its request is left without a label."""
        self._withdraw(connection, answer)
        if is_unlabelled := standing_of(connection, answer.round.axis.id, [answer.item]).empty:
            self._set_state(connection, answer, WAITING)
        return is_unlabelled

    def _withdraw(self, connection: Connection, answer: Answer) -> None:
        if answer.label_id is not None:
            undo_label(connection, answer.label_id)
            if answer.adds_a_label:
                self._update_choices(connection)

    def _update_choices(self, connection: Connection) -> None:
        """Offer a label that was just added, or stop offering one that was taken back."""
        self.choices = choices_of(connection, self._round.axis)
        self._keys = fix_keys(connection, self._round.axis, self.choices)

    def _append(
        self, connection: Connection, answer: Answer, value: str, *, correction: bool = False
    ) -> int:
        names = Names(connection)
        return add_label(
            connection,
            item_id=answer.item,
            axis_id=answer.round.axis.id,
            value_id=names.label(self.axis, value),
            round_id=answer.round.id or None,
            chosen=answer.item in answer.round.chosen,
            source=self._source,
            labeller_id=names.labeller(self._options.labeller),
            correction=correction,
        )

    def _set_state(self, connection: Connection, answer: Answer, state: int) -> None:
        draws.update_reached(connection, answer.round.id)
        draws.set_state(connection, answer.round.axis.id, [answer.item], state)

    def _advance(self) -> None:
        """Hold the next free item, and draw more if this round is used up before the queue's end."""
        if self.done == self._size:
            return
        self._hold_next()
        if self.shown is None and (self._lost_items or self._round.left_over):
            self._round = self._next_round()
            self._waiting = dict.fromkeys(self._round.ranks, self._round)
            self._hold_next()
            self._lost_items = self.shown is not None

    def _next_round(self) -> Round:
        if self._chooser is None:
            return draw_round(self._store, self._options, for_tab=True)
        size = min(_TRAINING_ROUND, self._size - self.done)
        planned, self._next_plan = self._next_plan, None
        return self._chooser.draw(planned.result() if planned else self._chooser.plan(size), size)

    def _hold_next(self) -> None:
        with self._store.write() as connection:
            while (item := next(iter(self._waiting), None)) is not None:
                if self._is_free(connection, item):
                    break
                del self._waiting[item]
                self._lost_items = True
            self._hold(connection, item)
        self._show(item)

    def _hold(self, connection: Connection, item: int | None) -> None:
        tabs.hold(connection, self._round.id, item)

    def _is_free(self, connection: Connection, item: int) -> bool:
        return tabs.is_free(connection, self._round.axis.id, self._round.id, item)

    def _show(self, item: int | None) -> None:
        self.shown = item
        # A kernel that restarts should find its item again, and not wait for the hold to expire.
        atexit.unregister(self.release)
        if item is not None:
            atexit.register(self.release)


def open_drawn(
    store: Store, options: RoundOptions, source: str, chooser: Chooser | None
) -> LabelQueue:
    """Draw a round, and reserve its first free item."""
    if chooser is None:
        drawn = draw_round(store, options, for_tab=True)
    else:
        size = min(_TRAINING_ROUND, options.size)
        drawn = chooser.draw(chooser.plan(size), size)
    queue = LabelQueue(store, options, drawn, source, chooser)
    queue._advance()
    return queue
