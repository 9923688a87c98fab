"""Several people's labels for one request. Each is kept, and the majority's label counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from routelab.core import wording as say
from routelab.core.record import Record
from routelab.core.verdict import label_key

_MOST_SHOWN = 1000


class Votes:
    """For one import. It adds the sources of votes to `labellers`, for the store to tell apart."""

    def __init__(self, labellers: set[str]) -> None:
        self._labellers = labellers
        self._votes: dict[tuple[str | None, ...], dict[str, Record]] = defaultdict(dict)
        self.conflicts: list[dict[str, str]] = []

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if record.label is not None and (who := record.label_source):
                self._labellers.add(who)
                votes = self._votes[record.axis, record.id_source, record.id or record.text]
                if who not in votes or _time(record) >= _time(votes[who]):
                    votes[who] = record
            yield record

    def majorities(self) -> list[Record]:
        """Make a last label for each request on which people differ. The later one wins a tie."""
        records = []
        for by_labeller in self._votes.values():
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
