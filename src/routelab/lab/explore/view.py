"""One view of the explorer: its selection, the request on show, and its corrections."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.verdict import SET_AXES
from routelab.evaluation.design import Flags, Ints
from routelab.lab.explore.cards import is_right, request_card
from routelab.lab.explore.finder import Found
from routelab.lab.explore.selection import ItemSelection
from routelab.lab.explore.shared_data import SharedData
from routelab.lab.labelling.display import for_reading
from routelab.lab.results.tables import Row
from routelab.store import corrections
from routelab.store.renaming import members_of

PAGE_SIZE = 20
_PREVIEW_CHARS = 200
_FOR_EVERY_VIEW = ("axis", "since", "until", "timezone")


@dataclass(eq=False)
class View:
    shared: SharedData
    labeller: str | None
    selection: ItemSelection
    classifier: str | None = None
    """The one that the figures are about."""
    position: int = 0
    _listed: Ints | None = None
    """Item ids. A request stays listed after a correction takes it out of the selection."""
    _found: tuple[int, Found] | None = None
    """With the revision of the data in which they were found."""
    _figures_sent: tuple[int, str | None] | None = None
    """The revision and the classifier of the figures that the browser has."""
    _corrections: list[corrections.Correction] = field(default_factory=list)
    _status: str = ""

    def select(self, conditions: dict[str, Any]) -> None:
        fixed = {name: getattr(self.shared.opening, name) for name in _FOR_EVERY_VIEW}
        selection = ItemSelection.of(conditions | fixed)
        self._found = self.shared.revision, self.shared.finder.find(selection)
        self.selection, self._listed, self.position = selection, None, 0
        self.classifier = selection.classifier or self.classifier

    def reload(self) -> None:
        """Take in new verdicts too, and list the selection afresh."""
        self.shared.reload()
        self._listed, self.position = None, 0

    def correct(self, item: int, labels: list[str], is_new: bool) -> None:
        texts = self.shared.finder.texts
        if not texts.shown:
            raise DataError("Prompt text is withheld here, so labels cannot be corrected.")
        with texts.store.write() as connection:
            done = corrections.correct(
                connection,
                self.shared.finder.evidence.axis,
                item,
                labels,
                labeller=self.labeller,
                source="explorer",
                new_label=is_new,
            )
        self._corrections.append(done)
        if done.previous == done.label:
            self._status = f"Confirmed: {done.label}."
        else:
            self._status = f"Saved: {done.previous or 'no label'} → {done.label}."
        if not done.in_figures:
            self._status += " Training uses it; the figures use only labels given at random."

    def undo(self) -> None:
        """Take back this view's last correction, and go to its request if that is listed."""
        if not self._corrections:
            return
        done = self._corrections[-1]
        with self.shared.finder.texts.store.write() as connection:
            counted = corrections.undo(connection, done)
        self._corrections.pop()
        self._status = "Undone." if counted else "Undone, but a later label stays."
        if self._listed is not None and len(places := np.flatnonzero(self._listed == done.item)):
            self.position = int(places[0])

    def state(self, whole: bool = False) -> dict[str, Any]:
        """What the browser draws. The figures are left out if it has them already."""
        shared, state = self.shared, dict[str, Any]()
        if self._figures_sent != (shared.revision, self.classifier):
            state["figures"] = shared.panels.figures(self.classifier)
            state["choices"] = shared.choices
            self.classifier = state["figures"]["classifier"]
        found = self._find()
        matching = shared.finder.evidence.item_ids[found.at]
        if self._listed is None:
            self._listed = matching
        self.position = max(min(self.position, len(self._listed) - 1), 0)
        start = self.position - self.position % PAGE_SIZE
        page = self._listed[start : start + PAGE_SIZE]
        arguments = self.selection.arguments()
        state |= {
            "conditions": {
                name: arguments[name] for name in arguments if name not in _FOR_EVERY_VIEW
            },
            "period": [arguments.get(name) for name in ("since", "until")],
            "code": self.selection.as_call("items"),
            "matching": len(matching),
            "listed": len(self._listed),
            "notes": found.notes,
            "start": start,
            "position": self.position,
            "page_size": PAGE_SIZE,
            **self._requests(page, np.isin(page, matching), self.position - start, whole),
            "shows_text": shared.finder.texts.shown,
            "several": shared.finder.evidence.axis.name in SET_AXES,
            "can_undo": bool(self._corrections),
            "status": self._status,
            "has_new_verdicts": shared.has_new_verdicts,
        }
        self._figures_sent = shared.revision, self.classifier
        return state

    def _find(self) -> Found:
        """The selection's requests, which are found again once the data has changed."""
        shared = self.shared
        if self._found is None or self._found[0] != shared.revision:
            self._found = shared.revision, shared.finder.find(self.selection)
            if self._listed is not None:
                self._listed = self._listed[np.isin(self._listed, shared.finder.evidence.item_ids)]
        return self._found[1]

    def _requests(self, page: Ints, still_match: Flags, place: int, whole: bool) -> dict[str, Any]:
        if not len(page):
            return {"rows": [], "card": None}
        finder, evidence = self.shared.finder, self.shared.finder.evidence
        codes = evidence.any_label[evidence.item_ids.searchsorted(page)]
        labels = [evidence.vocabulary.names.get(code) for code in codes.tolist()]
        item, label = int(page[place]), labels[place]
        with finder.texts.store.read() as connection:
            card = request_card(connection, finder, item, label, self.selection.timezone, whole)
        card["labels"] = [] if label is None else members_of(label, evidence.axis.name)
        table = finder.texts.of(page)
        previews = table["text"].fillna("") if finder.texts.shown else table["id"]
        rows = [
            {
                "preview": for_reading(say.shorten(preview, _PREVIEW_CHARS), _PREVIEW_CHARS),
                "label": label,
                "matches": matches,
                **self._answer(item, label),
            }
            for item, preview, label, matches in zip(
                page, previews, labels, still_match, strict=True
            )
        ]
        return {"rows": rows, "card": card}

    def _answer(self, item: int, label: str | None) -> Row:
        """What the classifier of the figures said about an item, if it saw it."""
        finder = self.shared.finder
        if (judged := finder.classifiers.get(self.classifier or "")) is None:
            return {}
        item_ids, vocabulary = judged.column("item_id"), finder.evidence.vocabulary
        if (row := item_ids.searchsorted(item)) == len(item_ids) or item_ids[row] != item:
            return {}
        verdict = vocabulary.name(int(judged.answer[row]))
        return {
            "verdict": verdict,
            "right": is_right(vocabulary, verdict, label),
            "confidence": finder.confidence(judged, np.array([row]))[0],
        }
