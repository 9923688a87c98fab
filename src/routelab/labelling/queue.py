"""The items most worth labelling, one after another. Each answer is stored at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.analysis.evidence import Evidence, load_evidence
from routelab.core import times
from routelab.core.errors import DataError
from routelab.core.verdict import SET_AXES, UNMATCHED, encode_set, label_key
from routelab.evaluation.queue import lots, pulls
from routelab.store import draws, queries
from routelab.store.database import Store
from routelab.store.names import Names
from routelab.store.queries import Axis, Window
from routelab.store.renaming import check_name, labels_in_use
from routelab.store.schema import LABELLED, LABELLED_ELSEWHERE, SKIPPED, WAITING, labels

if TYPE_CHECKING:
    from routelab.labelling.widget import LabelWidget

MAX_ROUND = 100_000


@dataclass(frozen=True)
class Card:
    """What a person sees. It holds no verdict, since seeing one would sway the label."""

    item: int
    id: str
    text: str
    cut: bool


@dataclass(frozen=True)
class Answer:
    item: int
    labels: list[str] | None
    """None for a skip."""


class LabelQueue:
    """One round. Stop wherever you like: the chances are right for however far you got."""

    def __init__(
        self,
        store: Store,
        axis: str | None,
        size: int,
        classifiers: Sequence[str],
        window: Window,
        source: str = "queue",
    ) -> None:
        if not 1 <= size <= MAX_ROUND:
            raise DataError(f"A round of {size:,} is not possible. Give 1 to {MAX_ROUND:,}.")
        self._store, self._source = store, source
        with store.read() as connection:
            evidence = load_evidence(connection, axis, window, classifiers)
            self.choices = choices_of(connection, evidence.axis)
            """Each known label, with its description."""
            self._renamed = queries.renamings(connection, evidence.axis)
        with store.write() as connection:
            self._axis = Axis(Names(connection).axis(evidence.axis.name), evidence.axis.name)
            self._items = _draw_round(connection, self._axis, evidence, size, window)
        self._cut = dict(zip(self._items, evidence.items.loc[self._items, "cut"], strict=True))
        self._answered: list[Answer] = []
        self.axis = evidence.axis.name
        self.takes_several = self.axis in SET_AXES
        self.earlier = int((evidence.label != 0).sum())
        """Labels that the axis had before this round."""

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"LabelQueue({self.axis}: {self.done:,} of {len(self):,} done)"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = self._widget._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": repr(self)}, metadata

    @cached_property
    def _widget(self) -> "LabelWidget":
        from routelab.labelling.widget import LabelWidget

        return LabelWidget(self)

    @property
    def done(self) -> int:
        """Items labelled or skipped."""
        return len(self._answered)

    @property
    def skipped(self) -> int:
        return sum(it.labels is None for it in self._answered)

    @property
    def last(self) -> Answer | None:
        """What `undo` would take back."""
        return self._answered[-1] if self._answered else None

    @property
    def current(self) -> Card | None:
        return next(iter(self.cards(1)), None)

    def cards(self, most: int | None = None) -> list[Card]:
        """The items still waiting, in order."""
        waiting = self._items[self.done :][:most]
        with self._store.read() as connection:
            found = queries.item_texts(connection, waiting).loc[waiting]
        rows = zip(waiting, found["external_id"], found["text"], strict=True)
        return [Card(item, id_, text or "", bool(self._cut[item])) for item, id_, text in rows]

    def label(self, value: str | Sequence[str]) -> None:
        """Label the current item: with one name, or on a set axis with any number."""
        given = [check_name(it, self.axis) for it in ([value] if isinstance(value, str) else value)]
        if len(given) != 1 and not self.takes_several:
            raise DataError(f"An item has one label on {self.axis}, not {len(given)}.")
        names = as_known(given, self.choices, self._renamed)
        self._answer(names)
        self.choices |= {name: "" for name in names if name not in self.choices}

    def skip(self) -> None:
        self._answer(None)

    def undo(self) -> None:
        """Take back the last label or skip of this round, if there is one."""
        if last := self.last:
            self._write(last.item, WAITING, None, append=last.labels is not None)
            self._answered.pop()

    def _answer(self, names: list[str] | None) -> None:
        if self.done == len(self):
            raise DataError("This round is finished.")
        item = self._items[self.done]
        if names is None:
            self._write(item, SKIPPED, None, append=False)
        else:
            value = encode_set(names) if self.takes_several else names[0]
            self._write(item, LABELLED, value, append=True)
        self._answered.append(Answer(item, names))

    def _write(self, item: int, state: int, value: str | None, append: bool) -> None:
        with self._store.write() as connection:
            if append:
                value_id = value and Names(connection).label(self.axis, value)
                row = {"item_id": item, "axis_id": self._axis.id, "value_id": value_id}
                connection.execute(
                    labels.insert().values(**row, source=self._source, labelled_at=times.now())
                )
            draws.set_state(connection, self._axis.id, [item], state)


def as_known(names: Iterable[str], choices: Iterable[str], renamed: Mapping[str, str]) -> list[str]:
    """Each name once, as it is spelled today."""
    today = {**renamed, **{label_key(it): it for it in choices}}
    return list(dict.fromkeys(today.setdefault(label_key(it), it) for it in names))


def choices_of(connection: Connection, axis: Axis) -> dict[str, str]:
    """The rubric's labels under today's names, then any other label in use."""
    today = queries.renamings(connection, axis)
    rubric = queries.rubric_of(connection, axis.name).get("labels", {})
    used = labels_in_use(connection, axis) - {UNMATCHED}
    choices: dict[str, tuple[str, str]] = {}
    for written, description in [
        *rubric.items(),
        *((it, "") for it in sorted(used, key=label_key)),
    ]:
        name = today.get(label_key(written), written)
        choices.setdefault(label_key(name), (name, description))
    return dict(choices.values())


def _draw_round(
    connection: Connection, axis: Axis, evidence: Evidence, size: int, window: Window
) -> list[int]:
    earlier = draws.draws_of(connection, axis.id).groupby("item_id")["state"].last()
    state = earlier.reindex(evidence.item_ids, fill_value=WAITING).to_numpy()
    # An item whose label did not come from the queue is known already, and stands for itself.
    known = ((evidence.label != 0) & (state != LABELLED)) | (state == LABELLED_ELSEWHERE)
    pool = (evidence.items["text_id"] != 0).to_numpy() & ~known
    if not pool.any():
        return []
    judged = np.zeros(len(pool), dtype=bool)
    for classifier in evidence.classifiers.values():
        judged[classifier.at] = True
    ids, pull = evidence.item_ids[pool], pulls(evidence.disagree[pool], judged[pool])
    drawn = pd.DataFrame(
        {"item_id": ids, "pull": pull, "rank": lots(ids, axis.id) / pull, "state": state[pool]}
    )
    drawn = drawn.sort_values("rank", ignore_index=True)
    waiting = np.flatnonzero(drawn["state"] == WAITING)
    end = int(waiting[size]) if len(waiting) > size else len(drawn)
    draws.add_round(
        connection,
        drawn[:end],
        axis_id=axis.id,
        last_item=int(evidence.item_ids.max()),
        since=window.since,
        until=window.until,
        next_rank=float(drawn["rank"][end]) if end < len(drawn) else None,
    )
    draws.set_state(connection, axis.id, [], WAITING)  # Earlier labels may have gained in chance.
    return [int(it) for it in drawn["item_id"].to_numpy()[waiting[:size]]]
