"""Would another rubric do better?"""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.evaluation.intervals import finding, holm, proportion
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import Result, interval_of, with_interval
from routelab.lab.tuning.patches import patch
from routelab.lab.tuning.rubrics.rewriting import CopyGuard, Writer, as_description, propose
from routelab.lab.tuning.rubrics.splits import count_look
from routelab.lab.tuning.rubrics.variants import Scorer, Variant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS_AT_FIRST, _LABELS_AT_ONCE = 12, 2
_REASON_CHARS = 200


class RubricTrial(Result):
    """`frame` has a row for each variant, measured on the development split against the current rubric."""

    def __init__(self, scorer: Scorer, texts: Texts) -> None:
        self._scorer, self._texts, self._current = scorer, texts, scorer.rubric.current
        self.title = f"Rubrics for {scorer.rubric.name} on {scorer.rubric.axis}"
        self.variants, self.best = [self._current], self._current
        self.rejected = 0
        self._unwritten: list[str] = []
        self._written: set[str] = set()
        self.test: dict[str, Any] | None = None
        self.sensitivity: list[dict[str, Any]] = []

    async def try_variants(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        variants = [self._scorer.rubric.vary(str(name), change) for name, change in changes.items()]
        self.variants += variants
        if variants:
            await self._scorer.race(variants, self._current)
        for variant in variants:
            self._keep_if_better(variant)

    async def improve(self, writer: Writer, rounds: int) -> None:
        """The writer sees errors on the train part, and the development part decides what is kept."""
        scorer, read = self._scorer, self._current.classifier.read
        requests = [item.request for part in scorer.parts.values() for item in part.items]
        guard = CopyGuard(
            (text for request in requests for text in {request.text, read(request)}),
            allowed=(f"{label} {text or ''}" for label, text in self.best.descriptions.items()),
        )
        tried: Counter[str] = Counter()
        for number in range(1, rounds + 1):
            if scorer.trial.stopped or not await scorer.ask(self.best, "train"):
                return
            is_bare = not any(self.best.descriptions.values())
            count = _LABELS_AT_FIRST if is_bare else _LABELS_AT_ONCE
            own = {}
            for label, said in (await propose(scorer, writer, self.best, tried, count)).items():
                if not (text := as_description(said.value, label) if said.value else ""):
                    self._unwritten.append(said.rationale or "the reply holds no description")
                elif guard.copies(text):
                    self.rejected += 1
                else:
                    own[label] = text
            self._written.update(own.values())
            is_new = all(it.descriptions != self.best.descriptions | own for it in self.variants)
            if is_new and not scorer.trial.stopped:
                variant = scorer.rubric.vary(f"round {number}", {"labels": own}, self.best)
                self.variants.append(variant)
                await scorer.race([variant], self.best)
                self._keep_if_better(variant)

    async def measure_sensitivity(self) -> None:
        """How often the answer changes when nothing that should matter does."""
        scorer, current = self._scorer, self._current
        if not await scorer.race([], current):
            return
        await scorer.ask(current, "development", repeat=1)
        others = {"asked again": current.answers["development+"]}
        if not scorer.rubric.is_ordered:
            await scorer.ask(flipped := scorer.rubric.reversed(), "development")
            others["options reversed"] = flipped.answers["development"]
        for name, answers in others.items():
            differs = np.array(
                [a != b for a, b in zip(answers, current.answers["development"], strict=False)],
                dtype=bool,
            )
            design = scorer.parts["development"].design.take(np.arange(len(differs)))
            self.sensitivity.append(
                {
                    "when": name,
                    "n": len(differs),
                    **with_interval("changed", proportion(differs, design)),
                }
            )

    async def score_locked_test(self) -> None:
        scorer = self._scorer
        if self.best is self._current or scorer.trial.stopped:
            return
        if not (await scorer.ask(self._current, "test") and await scorer.ask(self.best, "test")):
            return
        with self._texts.store.write() as connection:
            looks = count_look(connection, scorer.rubric.axis, self.best.classifier.version)
        before = proportion(scorer.right(self._current, "test"), scorer.parts["test"].design)
        self.test = (
            self._measured(self.best, "test") | with_interval("current", before) | {"looks": looks}
        )

    def _keep_if_better(self, variant: Variant) -> None:
        finished = len(variant.answers.get("development", ())) == len(
            self._scorer.parts["development"].items
        )
        if (
            finished
            and self._scorer.compare(variant, self.best, "development").difference.value > 0
        ):
            self.best = variant

    def _measured(self, variant: Variant, part: str) -> dict[str, Any]:
        scorer = self._scorer
        right, test = scorer.right(variant, part), scorer.compare(variant, self._current, part)
        known = [it for it in variant.costs if it is not None]
        return {
            "variant": variant.name,
            "n": len(right),
            **with_interval(
                "accuracy", proportion(right, scorer.parts[part].design.take(np.arange(len(right))))
            ),
            "fixed": test.only_first,
            "broken": test.only_second,
            **with_interval("difference", test.difference),
            "p_value": test.p_value,
            "cost_usd_per_1000": 1000 * sum(known) / len(known) if known else None,
            "failed": len(variant.failures),
            "stopped_early": variant.stopped_early,
        }

    @property
    def _rows(self) -> list[dict[str, Any]]:
        rows = [self._measured(it, "development") for it in self.variants]
        corrected = [np.nan, *holm([row["p_value"] for row in rows[1:]])]
        return [row | {"p_value": p} for row, p in zip(rows, corrected, strict=True)]

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    def changed_rows(self, variant: str | None = None) -> pd.DataFrame:
        """The development items that a variant, by default the best, fixes or breaks."""
        scorer, known = self._scorer, {it.name: it for it in self.variants}
        if variant is not None and variant not in known:
            raise DataError(
                f'There is no variant "{variant}". {suggest(variant, known, "variants")}'
            )
        chosen = self.best if variant is None else known[variant]
        part, now = scorer.parts["development"], scorer.right(chosen, "development")
        rows = np.flatnonzero(now != scorer.right(self._current, "development", len(now)))
        named = {
            column: [scorer.vocabulary.name(int(codes[row])) for row in rows]
            for column, codes in (
                ("label", list(part.truth)),
                ("before", self._current.answers.get("development", [])),
                ("after", chosen.answers.get("development", [])),
            )
        }
        return self._texts.of(
            np.array([part.items[row].id for row in rows], dtype=np.int64)
        ).assign(**named, fixed=now[rows])

    @property
    def snippet(self) -> str:
        worth_shipping = self.test is not None and self.test["difference"] > 0
        if not worth_shipping or self._shown_labels != self.best.descriptions:
            return ""
        return patch(self._scorer.rubric.config, self.best.text)

    @property
    def _shown_labels(self) -> dict[str, str]:
        """The writer read prompts, and the guard does not catch a single word of theirs."""
        return {
            label: self._texts.quote(text) if text in self._written else text
            for label, text in self.best.descriptions.items()
        }

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        trial = self._scorer.trial
        spending = trial.calls.spending
        notes = [
            f"Paid calls made: {spending.calls:,} "
            f"({'cost unknown' if spending.unpriced_calls else say.dollars(spending.spent)})."
        ]
        notes += [
            f"It stopped because {trial.stopped}. Run it again to go on; no reply is paid for twice."
        ] * bool(trial.stopped)
        notes += [f"Descriptions rejected for copying from prompts: {self.rejected:,}."] * bool(
            self.rejected
        )
        failures = [why for it in self.variants for why in it.failures]
        for what, reasons in (
            ("Calls that failed, and count as wrong", failures),
            ("Calls of the writer that gave no description", self._unwritten),
        ):
            if reasons:
                first = self._texts.quote(say.shorten(reasons[0], _REASON_CHARS))
                notes.append(f"{what}: {len(reasons):,}. The first: {first}")
        if self.snippet and self._scorer.rubric.has_threshold:
            notes.append("The change drops its threshold, which was measured on the old rubric.")
        if self.test and self.test["looks"] > 1:
            notes.append("Each look makes the test split less of a test. New labels refresh it.")
        return notes

    def _conclude(self) -> str:
        sentences = []
        if test := self.test:
            verdict = finding(interval_of(test, "difference"), test["p_value"])
            sentences.append(
                f'On the locked test split, "{self.best.name}" is {verdict}: {say.percent(test["accuracy"])} against '
                f"{say.percent(test['current'])} for the current rubric, "
                f"{say.points_range(interval_of(test, 'difference'))} "
                f"points (n = {test['n']:,}). That was look {test['looks']} at this split."
            )
        elif self._scorer.trial.stopped:
            sentences.append("The trial was cut short, so the test split stays unseen.")
        elif len(self.variants) > 1 or not self.sensitivity:
            sentences.append(
                "No other rubric beat the current one on the development split, so the test split stays unseen."
            )
        sentences += [
            f"{it['when'].capitalize()}, it changes "
            f"{say.percent_range(interval_of(it, 'changed'))} of {it['n']:,} answers."
            for it in self.sensitivity
        ]
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        spending = self._scorer.trial.calls.spending
        return {
            "classifier": self._scorer.rubric.name,
            "axis": self._scorer.rubric.axis,
            "variants": self._rows,
            "best": self.best.name,
            "labels": self._shown_labels,
            "test": self.test,
            "sensitivity": self.sensitivity,
            "rejected": self.rejected,
            "calls": spending.calls,
            "stopped": self._scorer.trial.stopped,
            "change": self.snippet or None,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "On the development split, which chose among them": pd.DataFrame(
                {
                    "variant": row["variant"] + " (dropped)" * row["stopped_early"],
                    "n": row["n"],
                    "accuracy": say.percent_range(interval_of(row, "accuracy")),
                    "fixed": row["fixed"],
                    "broken": row["broken"],
                    "failed": row["failed"],
                    "p": say.decimal(row["p_value"]),
                    "per 1,000": say.dollars(row["cost_usd_per_1000"]),
                }
                for row in self._rows
            )
        }

    @property
    def _figure_rows(self) -> int:
        return len(self.variants) + 2

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        lines = [
            (f"{row['variant']}, development (n = {row['n']:,})", interval_of(row, "accuracy"), 5)
            for row in self._rows
            if row["n"]
        ]
        if test := self.test:
            lines += [
                (f"{name}, locked test (n = {test['n']:,})", interval_of(test, key), 0)
                for name, key in (("current", "current"), (self.best.name, "accuracy"))
            ]
        if not lines:
            draw.nothing(ax, "No rubric was scored.")
            return
        draw.whiskers(ax, [it[0] for it in lines], [it[1] for it in lines], [it[2] for it in lines])
        draw.label(ax, self.title, "Accuracy, with its 95% interval", percent="x")
