"""The data behind one explorer, which all of its views share."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from routelab.lab.evidence.texts import Texts
from routelab.lab.explore.finder import Finder
from routelab.lab.explore.panels import Panels
from routelab.lab.explore.search import TextSearch
from routelab.lab.explore.selection import ItemSelection
from routelab.lab.explore.updating import AxisState, apply_corrections, changed_labels
from routelab.store import queries
from routelab.store.choices import choices_of, in_key_order, keys_of
from routelab.store.labels import current, history_of
from routelab.store.queries import Axis


@dataclass(eq=False)
class SharedData:
    opening: ItemSelection
    """What the explorer opens on. Its axis, period and time zone hold for every view."""
    finder: Finder
    panels: Panels
    axis_state: AxisState
    choices: list[tuple[str, str, str | None]]
    """Each label's name, description and key."""
    revision: int = 0
    """Goes up whenever the labels or the verdicts in memory change."""
    has_new_verdicts: bool = False

    @classmethod
    def open(
        cls, texts: Texts, opening: ItemSelection, earlier: Finder | None = None
    ) -> "SharedData":
        # The state is read first, so that a label given during the load is seen as a change.
        with texts.store.read() as connection:
            axis = queries.find_axis(connection, opening.axis)
            axis_state, choices = AxisState.read(connection, axis), _choices(connection, axis)
        opening = replace(opening, axis=axis.name)
        finder = Finder.load(texts, opening, opening.period())
        if earlier is not None:
            finder.reuse_from(earlier)
        return cls(opening, finder, Panels(finder, opening.timezone), axis_state, choices)

    def prepare(self) -> None:
        """Do the slow work now, so that no click waits for it."""
        finder = self.finder
        self.panels.prepare()
        _ = finder.has_training_texts
        if finder.texts.shown and finder.search is None:
            text_ids = finder.evidence.items["text_id"].to_numpy()
            finder.search = TextSearch(finder.texts.store, text_ids)
            finder.search.read_ahead()

    def reload(self) -> None:
        fresh = SharedData.open(self.finder.texts, self.opening, self.finder)
        fresh.prepare()
        self.finder, self.panels = fresh.finder, fresh.panels
        self.axis_state, self.choices = fresh.axis_state, fresh.choices
        self.revision += 1
        self.has_new_verdicts = False

    def catch_up(self) -> bool:
        """Take in the corrections made since the last look. Return False if that needs a `reload`.

        New verdicts need none, since a gateway adds them all the time.
        """
        evidence, before = self.finder.evidence, self.axis_state
        with self.finder.texts.store.read() as connection:
            # An axis has no id until it gets its first label.
            now = AxisState.read(connection, queries.find_axis(connection, evidence.axis.name))
            self.has_new_verdicts |= now.last_verdict > before.last_verdict
            if now.differs_beyond_labels(before):
                return False
            if (now.last_label, now.undone) == (before.last_label, before.undone):
                return True
            changed = changed_labels(connection, evidence.axis, before, now)
            if not changed["correction"].all():
                return False
            if len(item_ids := changed["item_id"].unique()):
                labels = current(connection, history_of(connection, evidence.axis.id, item_ids))
                if not apply_corrections(self.finder, item_ids, labels):
                    return False
                self.panels.forget_labels()
                self.revision += 1
        self.axis_state = now
        return True


def _choices(connection: Connection, axis: Axis) -> list[tuple[str, str, str | None]]:
    described = choices_of(connection, axis)
    return in_key_order(described, keys_of(connection, axis, described))
