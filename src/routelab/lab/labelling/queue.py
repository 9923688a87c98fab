"""The items most worth labelling, one after another. Each answer is stored at once."""

import atexit
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from routelab.core import times
from routelab.core import wording as say
from routelab.core.errors import DataError, StoreError
from routelab.core.progress import Progress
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
from routelab.store.choices import as_known
from routelab.store.database import Store
from routelab.store.labels import standing_of
from routelab.store.names import Names
from routelab.store.renaming import check_name
from routelab.store.schema import LABELLED, SKIPPED, WAITING, labels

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
        written = [value] if isinstance(value, str) else value
        given = [check_name(name, self.axis) for name in written]
        if len(given) != 1 and not self.takes_several:
            raise DataError(f"Give one label on {say.name(self.axis)}, not {len(given)}.")
        names = as_known(given, self.choices, self._round.renamed)
        self._answer(names)
        self.choices |= {name: "" for name in names if name not in self.choices}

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
            standing = standing_of(connection, last.round.axis.id, [last.item])
            is_own = next(iter(standing["id"].tolist()), None) == last.label_id
            if is_own:
                if last.labels is not None:
                    self._append(connection, last, None)
                self._set_state(connection, last, WAITING, self._answered[:-1])
                tabs.hold(connection, self._round.id, last.item)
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
                tabs.hold(connection, self._round.id, None)
            self._show(None)

    def another(self) -> "LabelQueue":
        """Open a queue like this one, with its own requests and undo history."""
        return _open(self._store, self._options, self._source, self._chooser)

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
            "choices": list(self.choices.items()),
            "size": len(self),
            "done": self.done,
            "skipped": self.skipped,
            "earlier": self.earlier,
            "certificate": certificate,
            "last": last and {"item": last.item, "labels": last.labels},
            "card": card and {"item": card.item, "text": text, "cut": card.cut},
        }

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
        answer = Answer(item, names, self._waiting[item])
        with self._store.write() as connection:
            if not standing_of(connection, answer.round.axis.id, [item]).empty:
                raise DataError(
                    "Someone else has labelled this request meanwhile. Their label stays."
                )
            if names is not None:
                value = encode_set(names) if self.takes_several else names[0]
                answer = replace(answer, label_id=self._append(connection, answer, value))
            state = SKIPPED if names is None else LABELLED
            self._set_state(connection, answer, state, [*self._answered, answer])
            tabs.hold(connection, self._round.id, None)
        self._answered.append(answer)
        del self._waiting[item]
        self._show(None)

    def _append(self, connection: Connection, answer: Answer, value: str | None) -> int:
        """Add a label to the history. A value of None records that the label was undone."""
        insert = labels.insert().values(
            item_id=answer.item,
            axis_id=answer.round.axis.id,
            value_id=value and Names(connection).label(self.axis, value),
            round_id=answer.round.id,
            chosen=answer.item in answer.round.chosen,
            source=self._source,
            labelled_at=times.now(),
        )
        label_id: int = connection.execute(insert.returning(labels.c.id)).scalar_one()
        return label_id

    def _set_state(
        self, connection: Connection, changed: Answer, state: int, answers: list[Answer]
    ) -> None:
        drawn = changed.round
        ranks = (drawn.ranks[answer.item] for answer in answers if answer.round is drawn)
        tabs.set_reached(connection, drawn.id, ranks)
        draws.set_state(connection, drawn.axis.id, [changed.item], state)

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
            tabs.hold(connection, self._round.id, item)
        self._show(item)

    def _is_free(self, connection: Connection, item: int) -> bool:
        return tabs.is_free(connection, self._round.axis.id, self._round.id, item)

    def _show(self, item: int | None) -> None:
        self.shown = item
        # A kernel that restarts should find its item again, and not wait for the hold to expire.
        atexit.unregister(self.release)
        if item is not None:
            atexit.register(self.release)


def open_queue(store: Store, options: RoundOptions, source: str, progress: Progress) -> LabelQueue:
    if options.teacher is None:
        return _open(store, options, source, None)
    from routelab.lab.labelling.chooser import prepare_chooser

    return _open(store, options, source, prepare_chooser(store, options, progress))


def _open(store: Store, options: RoundOptions, source: str, chooser: Chooser | None) -> LabelQueue:
    """Draw a round, and reserve its first free item."""
    if chooser is None:
        drawn = draw_round(store, options, for_tab=True)
    else:
        size = min(_TRAINING_ROUND, options.size)
        drawn = chooser.draw(chooser.plan(size), size)
    queue = LabelQueue(store, options, drawn, source, chooser)
    queue._advance()
    return queue
