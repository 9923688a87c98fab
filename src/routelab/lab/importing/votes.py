"""Several people's labels for one request. Each is kept, and the majority's label counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.record import Record
from routelab.core.verdict import label_key
from routelab.store.id_lookup import ids_of_texts

_MOST_SHOWN = 1000


class Votes:
    """For one import. It adds the sources of votes to `labellers`, for the store to tell apart."""

    def __init__(self, connection: Connection, labellers: set[str]) -> None:
        self._connection = connection
        self._labellers = labellers
        self._votes: list[Record] = []
        self.conflicts: list[dict[str, str]] = []

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if record.label is not None and (who := record.label_source):
                self._labellers.add(who)
                self._votes.append(record)
            yield record

    def _by_request(self) -> Iterable[dict[str | None, Record]]:
        """Group each labeller's latest vote. Some may name a request by id, and others by its text."""
        by_text = {(vote.axis, vote.text) for vote in self._votes if vote.id is None}
        ids = ids_of_texts(self._connection, {text or "" for _, text in by_text})
        text_of = {next(iter(names)): text for text, names in ids.items() if len(names) == 1}
        groups: dict[tuple[str | None, ...], dict[str | None, Record]] = defaultdict(dict)
        for vote in self._votes:
            text = text_of.get(vote.id or "")
            if (vote.axis, text) in by_text and vote.text in (None, text):
                vote = replace(vote, id=None, text=text, served=None)
            request = (vote.id_source, vote.id) if vote.id else (vote.text,)
            votes = groups[vote.axis, *request]
            if vote.label_source not in votes or _time(vote) >= _time(votes[vote.label_source]):
                votes[vote.label_source] = vote
        return groups.values()

    def majorities(self) -> list[Record]:
        """Make a last label for each request on which people differ. The later one wins a tie."""
        records = []
        for by_labeller in self._by_request():
            votes = sorted(by_labeller.values(), key=_time)
            tally = Counter(label_key(vote.label or "") for vote in votes)
            if len(tally) == 1:
                continue
            winner = max(reversed(votes), key=lambda vote: tally[label_key(vote.label or "")])
            first, second = (count for _, count in tally.most_common(2))
            source = f"{'majority' if first > second else 'latest in a tie'} of {len(votes)}"
            self._labellers.add(source)
            time = None if votes[0].labelled_at is None else _time(votes[-1]) + 1
            records.append(replace(winner, label_source=source, labelled_at=time, verdict=None))
            if len(self.conflicts) < _MOST_SHOWN:
                self.conflicts.append(
                    {
                        "request": winner.id or say.shorten(winner.text or "", 60),
                        "labels": ", ".join(f"{vote.label_source}: {vote.label}" for vote in votes),
                        "label that counts": f"{winner.label} ({source})",
                    }
                )
        return records


def _time(record: Record) -> int:
    return record.labelled_at or 0
