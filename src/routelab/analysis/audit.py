"""What did each classifier really read, and what did it never see?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.analysis.boilerplate import find_boilerplate
from routelab.analysis.evidence import Evidence, Judged
from routelab.analysis.outages import outages
from routelab.analysis.result import Result
from routelab.analysis.texts import Texts
from routelab.config.editing import to_yaml
from routelab.core import wording as say
from routelab.core.preparation import Preparation
from routelab.learn.splits import find_groups
from routelab.store.runs import StoredItem

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Audit(Result):
    """`frame` has a row for each classifier. Counts about text are of the items that were read."""

    def __init__(
        self,
        evidence: Evidence,
        items: Sequence[StoredItem],
        definitions: Mapping[str, dict[str, Any]],
        texts: Texts,
    ) -> None:
        self.evidence, self.items, self._texts = evidence, items, texts
        self.title = f"What classifiers read on {evidence.axis.name}"
        self._found = find_boilerplate([item.request.text for item in items])
        self.blocks = tuple(it.block for it in self._found)
        self._own = [Preparation(strip=self.blocks).read(item.request) for item in items]
        self._at = evidence.items.index.get_indexer(pd.Index([item.id for item in items]))
        self._cut_off: dict[int, None] = {}
        self._rows, self._outages = [], []
        self._unknown_caps: list[str] = []
        for judged in evidence.classifiers.values():
            definition = definitions.get(judged.name, {})
            self._rows.append(self._reading(judged, definition))
            self._outages += outages(evidence, judged, definition.get("fallback"))
        self._counts = self._count()
        self.stripping = pd.DataFrame()
        """With a config: what stripping the boilerplate would change, for each classifier."""
        self.patch = ""
        self.notes = [it for it in evidence.notes if " saw " in it or " speaks for " in it]
        if self._unknown_caps:
            self.notes.append(
                f"The input cap of {say.listing(self._unknown_caps)} is not known. --config gives it."
            )
        if len(items) < (
            whole := self._counts["items"] - self._counts["no_text"] - self._counts["preview_only"]
        ):
            self.notes.append(f"Texts were read for a random {len(items):,} of {whole:,} items.")

    def _reading(self, judged: Judged, definition: Mapping[str, Any]) -> dict[str, Any]:
        prepare = Preparation.from_json(definition.get("preparation", {}))
        if "preparation" not in definition:
            self._unknown_caps.append(judged.name)
        seen = np.flatnonzero(np.isin(self._at, judged.at))
        uncapped, bare = replace(prepare, max_input_chars=None), Preparation(strip=self.blocks)
        capped = cut_off = empty = with_blocks = chars = own_chars = 0
        for index in seen.tolist():
            whole = uncapped.read(self.items[index].request)
            read = whole[: prepare.max_input_chars]
            own = bare(whole) if self.blocks else whole
            own_read = _chars_before(own, whole, len(read))
            capped += len(read) < len(whole)
            empty += not read.strip()
            with_blocks += len(own) < len(whole)
            chars, own_chars = chars + len(read), own_chars + own_read
            # The question is lost if the cap left little of it, or fell before a closing question.
            lost_question = "?" in whole[len(read) :][-200:] and "?" not in own[:own_read]
            if own and (own_read < min(len(own), len(read)) / 2 or lost_question):
                cut_off += 1
                self._cut_off[self.items[index].id] = None
        return {
            "classifier": judged.name,
            "seen": len(judged.at),
            "never_seen": len(self.evidence.items) - len(judged.at),
            "gated": judged.gated,
            "read": len(seen),
            "max_input_chars": prepare.max_input_chars,
            "with_boilerplate": with_blocks,
            "boilerplate_share": 1 - own_chars / chars if chars else 0.0,
            "capped": capped,
            "question_cut_off": cut_off,
            "empty": empty,
        }

    def _count(self) -> dict[str, int]:
        items = self.evidence.items
        own = [text for text in self._own if text.strip()]
        return {
            "items": len(items),
            "read": len(self.items),
            "no_text": int((items["text_id"] == 0).sum()),
            "preview_only": int((items["cut"] & (items["text_id"] != 0)).sum()),
            "empty": sum(not item.request.text.strip() for item in self.items),
            "with_boilerplate": sum(
                own != it.request.text for own, it in zip(self._own, self.items, strict=True)
            ),
            "only_boilerplate": sum(
                not own and bool(it.request.text.strip())
                for own, it in zip(self._own, self.items, strict=True)
            ),
            "near_duplicates": len(own) - len(np.unique(find_groups(own, None))) if own else 0,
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
        table = self._texts.of(np.array(list(self._cut_off), dtype=np.int64))
        if self._texts.shown:
            table["text"] = [Preparation(strip=self.blocks)(text) for text in table["text"]]
        return table

    @property
    def snippet(self) -> str:
        if not self.blocks or not self._texts.shown:
            return ""
        option = to_yaml({"strip": [dict([block]) for block in self.blocks]})
        return (
            self.patch
            or f"# In a classifier's `config:`. Keep only what says nothing about the request.\n{option}"
        )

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
        if (
            worst := max(self._rows, key=lambda it: it["question_cut_off"], default=None)
        ) and worst["question_cut_off"]:
            sentences.append(
                f"The cap of {worst['classifier']} cut the question off {worst['question_cut_off']:,} of them."
            )
        if n["empty"] or n["near_duplicates"]:
            sentences.append(
                f"{n['empty']:,} are empty, and {n['near_duplicates']:,} nearly repeat another."
            )
        if self._outages:
            failed = sum(it["failed"] for it in self._outages)
            sentences.append(
                f"{failed:,} calls failed in {say.count(len(self._outages), 'stretch', 'stretches')}."
            )
        sentences += [
            f"{row['classifier']} never saw {say.percent(row['never_seen'] / n['items'])} of the traffic."
            for row in self._rows[:5]
            if row["never_seen"] > 0.01 * n["items"]
        ]
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        parts = {"classifiers": self._rows, "outages": self._outages, "stripping": self.stripping}
        return {
            "axis": self.evidence.axis.name,
            **self._counts,
            "boilerplate": self.boilerplate,
            **parts,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        reading = pd.DataFrame(
            {
                "classifier": row["classifier"],
                "saw": row["seen"],
                "never saw": row["never_seen"],
                "cap": say.decimal(row["max_input_chars"], 0),
                "capped": row["capped"],
                "question cut off": row["question_cut_off"],
                "boilerplate in its input": say.percent(row["boilerplate_share"]),
                "empty": row["empty"],
            }
            for row in self._rows
        )
        blocks = self.boilerplate
        return {
            "What each classifier read": reading,
            "Boilerplate": blocks.assign(block=[say.shorten(it, 60) for it in blocks["block"]]),
            "If the boilerplate were stripped": self.stripping.rename(
                columns=lambda it: it.replace("_", " ")
            ),
            "Stretches of failed calls": self.outages,
        }

    @property
    def _figure_rows(self) -> int:
        return 6

    def _draw(self, ax: "Axes") -> None:
        from routelab.analysis import figures as draw

        names = ("with_boilerplate", "only_boilerplate", "near_duplicates", "empty")
        counts = {name.replace("_", " "): self._counts[name] for name in names}
        counts["question cut off"] = len(self._cut_off)
        ranked = sorted(counts, key=lambda name: -counts[name])
        draw.bars(ax, ranked, [counts[name] for name in ranked])
        draw.label(ax, f"Inputs that can mislead a classifier (n = {len(self.items):,})", "Prompts")


def _chars_before(own: str, whole: str, cap: int) -> int:
    """How much of `own`, which is `whole` less some blocks, lies before the cap."""
    if cap >= len(whole) or len(own) == len(whole):
        return min(len(own), cap)
    position = counted = 0
    for line in own.splitlines(keepends=True):
        start = whole.find(line.strip()[:40], position)
        position = max(start, position)
        if position >= cap:
            break
        counted += min(len(line), cap - position)
        position += len(line.strip())
    return counted
