"""What did each classifier really read, and what did it never see?"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.config.editing import to_yaml
from routelab.core import wording as say
from routelab.core.preparation import Preparation
from routelab.lab.audit.boilerplate import Boilerplate, as_option
from routelab.lab.audit.inputs import readings
from routelab.lab.audit.outages import outages
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import Result
from routelab.learn.related import find_groups
from routelab.store.runs import StoredItem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 5
_EXCERPT_CHARS = 250


class Audit(Result):
    """`frame` has a row for each classifier. Counts about text are of the items that were read."""

    def __init__(
        self,
        evidence: Evidence,
        items: Sequence[StoredItem],
        found: Sequence[Boilerplate],
        definitions: Mapping[str, dict[str, Any]],
        texts: Texts,
    ) -> None:
        self._evidence, self._found, self._texts = evidence, found, texts
        self.title = f"What classifiers read on {evidence.axis.name}"
        self._bare = Preparation(strip=tuple(it.block for it in found))
        self._counts = self._count([item.request.text for item in items])
        self._cut_off: set[int] = set()
        self._rows, self._outages = [], []
        ids, requests = np.array([it.id for it in items], np.int64), [it.request for it in items]
        read = cache(lambda prepare: readings(requests, prepare, self._bare.strip).set_index(ids))
        for judged in evidence.classifiers.values():
            definition = definitions.get(judged.name, {})
            prepare = Preparation.from_json(definition.get("preparation", {}))
            inputs = read(prepare)[np.isin(ids, evidence.item_ids[judged.at])]
            self._cut_off.update(inputs.index[inputs["question_cut_off"].astype(bool)])
            self._rows.append(self._row(judged, inputs, prepare, "preparation" in definition))
            self._outages += outages(evidence, judged, definition.get("fallback"))
        self.stripping = pd.DataFrame()
        """With a config: what stripping the boilerplate would change, for each classifier."""
        self.patch = ""
        """With a config: that change, for `patch -p0`."""
        self.gaps = pd.DataFrame()
        """With a config: the price of asking each classifier about a sample of what it missed."""
        self.notes: list[str] = self._notes()

    def _row(
        self,
        judged: ClassifierVerdicts,
        inputs: pd.DataFrame,
        prepare: Preparation,
        cap_known: bool,
    ) -> dict[str, Any]:
        total = {name: int(inputs[name].sum()) for name in inputs}
        return {
            "classifier": judged.name,
            "seen": len(judged.at),
            "never_seen": len(self._evidence.items) - len(judged.at),
            "gated": judged.gated,
            "read": len(inputs),
            "max_input_chars": prepare.max_input_chars,
            "with_boilerplate": total["with_boilerplate"],
            "boilerplate_share": 1 - total["own_chars"] / total["chars"]
            if total["chars"]
            else None,
            "capped": total["capped"] if cap_known else None,
            "question_cut_off": total["question_cut_off"] if cap_known else None,
            "empty": total["empty"],
        }

    def _notes(self) -> list[str]:
        n, names = self._counts, self._evidence.classifiers
        coverage = tuple(f"{name} {verb} " for name in names for verb in ("saw", "speaks for"))
        notes = [it for it in self._evidence.notes if it.startswith(coverage)]
        if unknown := [row["classifier"] for row in self._rows if row["capped"] is None]:
            notes.append(
                f"The input cap of {say.listing(unknown)} is not known. --config gives it."
            )
        if partial := n["no_text"] + n["preview_only"]:
            notes.append(f"Items with no text or only a preview, which were not read: {partial:,}.")
        if n["read"] < (whole := n["items"] - partial):
            notes.append(f"Texts were read for a random {n['read']:,} of {whole:,} items.")
        return notes

    def _count(self, texts: Sequence[str]) -> dict[str, int]:
        items = self._evidence.items
        stripped = list(map(self._bare, texts))
        own = [_excerpt(text) for text in stripped if text.strip()]
        empty = sum(not text.strip() for text in texts)
        return {
            "items": len(items),
            "read": len(texts),
            "no_text": int((items["text_id"] == 0).sum()),
            "preview_only": int((items["cut"] & (items["text_id"] != 0)).sum()),
            "empty": empty,
            "with_boilerplate": sum(a != b for a, b in zip(stripped, texts, strict=True)),
            "only_boilerplate": len(texts) - len(own) - empty,
            "near_duplicates": len(own) - len(np.unique(find_groups(own))) if own else 0,
        }

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @property
    def boilerplate(self) -> pd.DataFrame:
        """Each repeated block, with the number of distinct texts that hold it."""
        rows = [
            (it.block[0], self._texts.quote(it.block[1]), it.texts, round(it.mean_chars))
            for it in self._found
        ]
        return pd.DataFrame(rows, columns=["kind", "block", "texts", "characters"])

    @property
    def outages(self) -> pd.DataFrame:
        return pd.DataFrame(self._outages)

    @property
    def cut_off(self) -> pd.DataFrame:
        """The items whose question a classifier's cap left out, with that question."""
        table = self._texts.of(np.array(sorted(self._cut_off), dtype=np.int64))
        if self._texts.shown:
            table["text"] = list(map(self._bare, table["text"]))
        return table

    @property
    def snippet(self) -> str:
        if not self._found or not self._texts.shown:
            return ""
        advice = "# In a classifier's `config:`. Keep only what says nothing about the request."
        return self.patch or f"{advice}\n{to_yaml({'strip': as_option(self._bare.strip)})}"

    def _conclude(self) -> str:
        n = self._counts
        if not n["read"]:
            sentences = ["No item has a whole text, so what classifiers read cannot be checked."]
        elif self._found:
            sentences = [
                f"{n['with_boilerplate']:,} of {n['read']:,} prompts hold boilerplate "
                f"({say.count(len(self._found), 'repeated block')})."
            ]
        else:
            sentences = [f"No boilerplate was found in {say.count(n['read'], 'prompt')}."]
        if cut := [row for row in self._rows if row["question_cut_off"]]:
            worst = max(cut, key=lambda row: row["question_cut_off"])
            sentences.append(
                f"The cap of {worst['classifier']} cut off the question in "
                f"{worst['question_cut_off']:,} of the {worst['read']:,} that it read."
            )
        if n["empty"]:
            sentences.append(f"{say.count(n['empty'], 'prompt is', 'prompts are')} empty.")
        if n["near_duplicates"]:
            repeat = say.count(n["near_duplicates"], "prompt repeats", "prompts repeat")
            sentences.append(f"{repeat} another, or nearly so.")
        if self._outages:
            failed = sum(it["failed"] for it in self._outages)
            sentences.append(
                f"{failed:,} calls failed in {say.count(len(self._outages), 'stretch', 'stretches')}."
            )
        partial = [row for row in self._rows if row["never_seen"] > 0.01 * n["items"]]
        sentences += [
            f"{row['classifier']} never saw {say.percent(row['never_seen'] / n['items'])} of the traffic."
            for row in partial[:_MOST_NAMED]
        ]
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        return {
            "axis": self._evidence.axis.name,
            **self._counts,
            "boilerplate": self.boilerplate,
            "classifiers": self._rows,
            "outages": self._outages,
            "stripping": self.stripping,
            "patch": self.patch,
            "gaps": self.gaps,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        reading = pd.DataFrame(
            {
                "classifier": row["classifier"],
                "saw": row["seen"],
                "never saw": row["never_seen"],
                "cap": say.decimal(row["max_input_chars"], 0),
                "capped": say.decimal(row["capped"], 0),
                "question cut off": say.decimal(row["question_cut_off"], 0),
                "boilerplate in its input": say.percent(row["boilerplate_share"]),
                "empty": row["empty"],
            }
            for row in self._rows
        )
        blocks = self.boilerplate
        return {
            "What each classifier read": reading,
            "Boilerplate": blocks.assign(block=[say.shorten(it, 60) for it in blocks["block"]]),
            "If the boilerplate were stripped": self.stripping.rename(columns=_in_words),
            "To fill each gap on a random sample": self.gaps.rename(columns=_in_words),
            "Stretches of failed calls": self.outages,
        }

    @property
    def _figure_rows(self) -> int:
        return 6

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        names = ("with_boilerplate", "only_boilerplate", "near_duplicates", "empty")
        counts = {name.replace("_", " "): self._counts[name] for name in names}
        counts["question cut off"] = len(self._cut_off)
        ranked = sorted(counts, key=lambda name: -counts[name])
        draw.bars(ax, ranked, [counts[name] for name in ranked])
        draw.label(
            ax, f"Inputs that can mislead a classifier (n = {self._counts['read']:,})", "Prompts"
        )


def _excerpt(text: str) -> str:
    """The start, middle and end tell a repeat, at a fraction of the cost of the whole."""
    if (spare := len(text) - _EXCERPT_CHARS) <= 2 * _EXCERPT_CHARS:
        return text
    return "\n".join(text[at : at + _EXCERPT_CHARS] for at in (0, spare // 2, spare))


def _in_words(column: str) -> str:
    return column.replace("_", " ")
