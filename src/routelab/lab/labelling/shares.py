"""Queues of given requests: one labeller's share of a split, and the ties to settle."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from routelab.core.errors import DataError
from routelab.core.progress import Progress
from routelab.lab.labelling.choosers import chooser_for
from routelab.lab.labelling.drawing import share_of, ties_of
from routelab.lab.labelling.queue import Answer, LabelQueue, open_drawn
from routelab.lab.labelling.rounds import Round, RoundOptions
from routelab.store import assignments, draws, tabs
from routelab.store.database import Store
from routelab.store.labels import standing_of
from routelab.store.names import Names
from routelab.store.schema import LABELLED, LABELLED_ELSEWHERE, WAITING


class _GivenQueue(LabelQueue):
    """It draws nothing, and holds nothing: others may be meant to label the same request."""

    @classmethod
    def open(cls, store: Store, options: RoundOptions, given: Round, source: str) -> LabelQueue:
        queue = cls(store, options, given, source)
        queue._size = len(given.ranks)
        queue._advance()
        return queue

    def __len__(self) -> int:
        return self.done + len(self._waiting)

    def _advance(self) -> None:
        self._hold_next()

    def _hold(self, connection: Connection, item: int | None) -> None:
        pass

    def another(self) -> LabelQueue:
        return open_queue(self._store, self._options, self._source, Progress())


class _ShareQueue(_GivenQueue):
    def _is_free(self, connection: Connection, item: int) -> bool:
        waited_for = assignments.waited_for(connection, self._round.axis.id, item)
        return self._labeller_id(connection) in waited_for and tabs.has_text(connection, item)

    def _save(self, connection: Connection, answer: Answer, value: str | None) -> Answer:
        axis_id, round_id = self._round.axis.id, self._round.id
        if value is None:
            labeller_id = self._labeller_id(connection)
            assignments.skip(connection, axis_id, round_id, labeller_id, [answer.item])
            return answer
        answer = replace(answer, label_id=self._append(connection, answer, value))
        if draws.state_of(connection, axis_id, answer.item) != LABELLED_ELSEWHERE:
            self._set_state(connection, answer, LABELLED)
        return answer

    def _take_back(self, connection: Connection, answer: Answer) -> bool:
        labeller_id = self._labeller_id(connection)
        assignments.set_state(connection, self._round.id, labeller_id, [answer.item], WAITING)
        super()._take_back(connection, answer)
        return True

    def _labeller_id(self, connection: Connection) -> int | None:
        return Names(connection).labeller(self._options.labeller)


class _TieQueue(_GivenQueue):
    """Each answer is a deliberate correction."""

    def _is_free(self, connection: Connection, item: int) -> bool:
        is_tied = standing_of(connection, self._round.axis.id, [item])["tied"].any()
        return bool(is_tied) and tabs.has_text(connection, item)

    def _save(self, connection: Connection, answer: Answer, value: str | None) -> Answer:
        if value is None:
            return answer
        if not self._is_free(connection, answer.item):
            raise DataError("Someone else has settled this request meanwhile. Their label stays.")
        return replace(answer, label_id=self._append(connection, answer, value, correction=True))

    def _take_back(self, connection: Connection, answer: Answer) -> bool:
        self._withdraw(connection, answer)
        return self._is_free(connection, answer.item)

    def _view_state(self) -> dict[str, Any]:
        return super()._view_state() | {"ties": True}


def open_queue(store: Store, options: RoundOptions, source: str, progress: Progress) -> LabelQueue:
    """Open the ties if they are asked for, else the labeller's share, else a newly drawn round."""
    if options.ties:
        return _TieQueue.open(store, options, ties_of(store, options), source)
    if share := share_of(store, options):
        return _ShareQueue.open(store, options, share, source)
    return open_drawn(store, options, source, chooser_for(store, options, progress))
