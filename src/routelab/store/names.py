"""Looks up the ids of names and texts, and adds those that are new."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, func, select

from routelab.core.errors import DataError
from routelab.core.hashing import text_hash
from routelab.core.record import MAX_NAME_CHARS, well_formed
from routelab.core.verdict import SET_AXES, decode_set, encode_set, label_key
from routelab.store import schema
from routelab.store.bulk import batches, insert_rows, next_id

MAX_LABELS_PER_AXIS = 10_000
_HASHES_A_QUERY = 500


def current_names(connection: Connection, axis_id: int | None = None) -> dict[int, str]:
    """The name that each label id has today. Labels that were merged share one."""
    table, target = schema.label_names, schema.label_names.alias()
    current_name = func.coalesce(target.c.name, table.c.name)
    query = select(table.c.id, table.c.axis_id, table.c.key, current_name)
    query = query.outerjoin(target, target.c.id == table.c.merged_into).order_by(table.c.id)
    if axis_id is not None:
        query = query.where(table.c.axis_id == axis_id)
    rows = connection.execute(query).all()
    today = {(axis, key): name for _, axis, key, name in rows}
    takes_sets = select(schema.axes.c.id).where(schema.axes.c.name.in_(SET_AXES))
    set_axes = set(connection.scalars(takes_sets))
    # A set is named by its members, so a rename reaches combinations that arrive after it too.
    return {
        id_: encode_set(today.get((axis, label_key(member)), member) for member in decode_set(name))
        if axis in set_axes and name.startswith("[")
        else name
        for id_, axis, _, name in rows
    }


def labeller_names(connection: Connection) -> dict[int, str]:
    rows = connection.execute(select(*schema.labellers.c["id", "name"]))
    return {id_: name for id_, name in rows}  # noqa: C416


class Names:
    """Valid for one write transaction, since a rollback would undo the ids that it caches."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._axes: dict[str, int] = {}
        self._labels: dict[tuple[str, str], int] = {}
        self._classifiers: dict[tuple[str, str | None, str | None], int] = {}
        self._labellers: dict[str, int] = {}
        self._model_versions: dict[str, int] = {}
        self._answers: dict[tuple[str | None, ...], tuple[int, int, int | None]] = {}

    def axis(self, name: str) -> int:
        if name not in self._axes:
            self._axes[name] = self._find_or_add(schema.axes, {"name": label_key(name)})
        return self._axes[name]

    def label(self, axis: str, name: str) -> int:
        """Return a label's id. The spelling that was stored first is the one shown."""
        if (found := self._labels.get((axis, name))) is None:
            key = {"axis_id": self.axis(axis), "key": self._stored_key(axis, label_key(name))}
            found = self._find_or_add(schema.label_names, key, name=" ".join(name.split()))
            self._labels[axis, name] = found
            if found > MAX_LABELS_PER_AXIS and axis not in SET_AXES:
                self._check_label_count(axis)
        return found

    def _stored_key(self, axis: str, key: str) -> str:
        """The labels 1 and 1.0 are one label, under whichever key is stored."""
        whole = key.removesuffix(".0")
        if not whole.removeprefix("-").isdecimal():
            return key
        names = schema.label_names.c
        query = select(names.key).where(
            names.axis_id == self.axis(axis), names.key.in_([whole, f"{whole}.0"])
        )
        stored: list[str] = list(self.connection.scalars(query))
        return stored[0] if len(stored) == 1 else key

    def labeller(self, name: str | None) -> int | None:
        """Return a labeller's id. Names that differ only in case or spacing are one person's."""
        if name is None:
            return None
        if name not in self._labellers:
            spelled = " ".join(well_formed(name).split())
            if not 0 < len(spelled) <= MAX_NAME_CHARS:
                raise DataError(
                    f"A labeller's name has 1 to {MAX_NAME_CHARS} characters, not {len(spelled):,}."
                )
            key = {"key": label_key(spelled)}
            self._labellers[name] = self._find_or_add(schema.labellers, key, name=spelled)
        return self._labellers[name]

    def classifier(self, name: str, kind: str | None, version: str | None) -> int:
        if (identity := (name, kind, version)) not in self._classifiers:
            key = {"name": name, "type": kind or "", "version": version or ""}
            self._classifiers[identity] = self._find_or_add(schema.classifiers, key)
        return self._classifiers[identity]

    def answer(
        self, axis: str, name: str, kind: str | None, version: str | None, value: str | None
    ) -> tuple[int, int, int | None]:
        """Return the ids of a verdict's axis, classifier and value, with one cache look-up."""
        if (found := self._answers.get(key := (axis, name, kind, version, value))) is None:
            found = self._answers[key] = (
                self.axis(axis),
                self.classifier(name, kind, version),
                None if value is None else self.label(axis, value),
            )
        return found

    def forget_classifiers(self) -> None:
        """Clear the cached ids, after classifiers have been deleted."""
        self._classifiers.clear()
        self._answers.clear()

    def model_version(self, name: str) -> int:
        if name not in self._model_versions:
            self._model_versions[name] = self._find_or_add(schema.model_versions, {"name": name})
        return self._model_versions[name]

    def texts(self, bodies: Sequence[str | None]) -> list[int]:
        """Return the id of each text, and 0 for None."""
        table = schema.texts
        hashes = {body: text_hash(body) for body in dict.fromkeys(bodies) if body is not None}
        if not hashes:
            return [0] * len(bodies)
        ids = dict(self._stored_texts(hashes.values()))
        new = [(digest, body) for body, digest in hashes.items() if digest not in ids]
        rows = [(id_, *row) for id_, row in enumerate(new, next_id(self.connection, table))]
        insert_rows(self.connection, table, ("id", "hash", "body"), rows)
        ids |= {digest: id_ for id_, digest, _ in rows}
        return [0 if body is None else ids[hashes[body]] for body in bodies]

    def _stored_texts(self, hashes: Iterable[bytes]) -> Iterator[Any]:
        # SQLAlchemy takes longer over each parameter than the database does over its row.
        mark = "?" if self.connection.dialect.paramstyle == "qmark" else "%s"
        for batch in batches(sorted(hashes), _HASHES_A_QUERY):
            # Python's SQLite driver passes a bytearray straight on, but seeks an adapter for bytes.
            query = f"SELECT hash, id FROM texts WHERE hash IN ({', '.join([mark] * len(batch))})"
            yield from self.connection.exec_driver_sql(query, tuple(map(bytearray, batch))).all()

    def _find_or_add(self, table: Table, key: dict[str, Any], **rest: Any) -> int:
        found = self.connection.scalar(select(table.c.id).filter_by(**key))
        if found is None:
            found = self.connection.scalar(
                table.insert().values(**key, **rest).returning(table.c.id)
            )
        return int(found)

    def _check_label_count(self, axis: str) -> None:
        query = select(func.count()).where(schema.label_names.c.axis_id == self.axis(axis))
        if (self.connection.scalar(query) or 0) > MAX_LABELS_PER_AXIS:
            raise DataError(
                f'The axis "{axis}" would have more than {MAX_LABELS_PER_AXIS:,} different '
                "labels. Is a column of free text being read as the label or the verdict?"
            )
