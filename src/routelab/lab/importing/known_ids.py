"""Leads a row that gives an id, but not its source, back to the item that has that id."""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.record import Record
from routelab.store.bulk import batches
from routelab.store.id_lookup import KnownItem, items_with_ids, named_sources, was_labelled_by

_AT_ONCE = 2_000


class KnownIds:
    """For one import. Pass each table through `resolve`, then call `check_order`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unmatched: dict[str, list[str]] = {}

    def resolve(self, records: Iterable[Record], file: str, is_last: bool) -> Iterator[Record]:
        """The same records, each with the source of the stored item that it is about."""
        sources = named_sources(self._connection)
        if is_last and not sources:
            yield from records
            return
        for batch in batches(records, _AT_ONCE):
            open_ids = [(record.id, record) for record in batch if record.id and record.any_source]
            found = {}
            if sources:
                found = items_with_ids(self._connection, (id_ for id_, _ in open_ids), sources)
            unnamed = items_with_ids(self._connection, found, [""])
            for id_, record in open_ids:
                if id_ in found:
                    self._settle(record, [*unnamed.get(id_, ()), *found[id_]], file)
                elif not is_last:
                    self._unmatched.setdefault(file, []).append(id_)
            yield from batch

    def check_order(self) -> None:
        """Rows that were read before the log that they are about have become items of their own."""
        if not self._unmatched or not (sources := named_sources(self._connection)):
            return
        for file, ids in self._unmatched.items():
            for id_, found in items_with_ids(self._connection, ids, sources).items():
                if any(item.is_logged for item in found):
                    raise DataError(
                        f'{file} has the id "{id_}", which belongs to a log that is named after '
                        "it. Name the log first."
                    )

    def _settle(self, record: Record, candidates: list[KnownItem], file: str) -> None:
        place = f'{file}:{record.line}: the id "{record.id}"'
        fitting = [item for item in candidates if _could_be(record, item)]
        if not fitting:
            if logged := next((item for item in candidates if item.is_logged), None):
                raise DataError(
                    f'{place} already belongs to another text, from "{logged.id_source}". If the '
                    "file is about the stored items, leave its texts unread with --map text=. If "
                    "it numbers its rows on its own, give its ids a scope with --source NAME."
                )
            return
        if len(fitting) > 1 and not self._is_own_item(record, fitting):
            names = say.listing(f'"{item.id_source}"' for item in fitting)
            raise DataError(
                f"{place} belongs to an item in each of the sources {names}. Say which with "
                "--source, or keep the id_source column of the table that the rows came from."
            )
        item = fitting[0]
        record.id_source = item.id_source
        if record.text is not None and item.text is not None and _shows(record.text, item.text):
            record.text, record.cut = None, False

    def _is_own_item(self, record: Record, fitting: list[KnownItem]) -> bool:
        """Whether the row is from a file with ids of its own, which a scoped file also uses."""
        if fitting[0].id_source or any(item.is_logged for item in fitting[1:]):
            return False
        if record.text is not None and (record.label is None or record.verdict is not None):
            return True
        return was_labelled_by(self._connection, fitting[0].item_id, record.label_source)


def _could_be(record: Record, item: KnownItem) -> bool:
    if record.text is None:
        return True
    if item.text is None:
        return item.is_logged or record.cut or item.length in (None, len(record.text))
    return (
        _shows(record.text, item.text)
        or (item.cut and _starts(item.text, record.text))
        or (record.cut and _starts(record.text, item.text))
    )


def _shows(shown: str, stored: str) -> bool:
    """Whether this is the stored text, as a table may shorten it or a spreadsheet respace it."""
    if shown == stored or shown.split() == stored.split():
        return True
    return shown.endswith("…") and _starts(shown, stored)


def _starts(preview: str, text: str) -> bool:
    return "".join(text.split()).startswith("".join(preview.removesuffix("…").split()))
