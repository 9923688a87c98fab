"""Can a local model replace the call?"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.config.editing import Verbatim, to_yaml
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.preparation import Preparation
from routelab.core.progress import Progress
from routelab.evaluation.intervals import Finding, share_from_size
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import Conclusion, Result, interval_of, with_interval
from routelab.lab.training import replacement
from routelab.lab.training.training_set import TrainingSet
from routelab.learn.encoder import Encoder
from routelab.learn.training import learning_curve, train_model
from routelab.store.copies import Kind, record_copy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TOLERANCE = 0.02
_TIMED_TEXTS = 200


@dataclass(frozen=True)
class TrainOptions:
    max_error: float
    encoder: Encoder | str | None
    seed: int


class Trained(Result):
    """A model, with figures from rows that it was not fitted on. `frame` has a row for each axis."""

    title = "Local model"

    def __init__(
        self, rows: TrainingSet, options: TrainOptions, texts: Texts, progress: Progress
    ) -> None:
        self._rows, self._options, self._texts = rows, options, texts
        training = train_model(
            rows.texts,
            {name: it.data for name, it in rows.axes.items()},
            sessions=rows.sessions,
            max_error=options.max_error,
            encoder=options.encoder,
            preparation=rows.preparation,
            seed=options.seed,
            progress=progress.start,
        )
        self.model = training.model
        self.path: str | None = None
        self.evidence = {name: it.evidence for name, it in rows.axes.items()}
        self.predictions = {
            name: replacement.out_of_sample(it, training.reports[name], rows.at, options.max_error)
            for name, it in rows.axes.items()
        }
        self._axes = [
            replacement.measure(it, training.reports[name], self.predictions[name])
            for name, it in rows.axes.items()
        ]
        self.notes = [*rows.notes, *training.notes]
        for name, report in training.reports.items():
            self.notes += [f"{name}: {it}" if len(rows.axes) > 1 else it for it in report.notes]
        self.notes += [
            f"On {it['axis']}, the model alone beats {it['call']['classifier']}, so declining costs "
            "accuracy. With `threshold: 0` in its config it answers all that is familiar, with no bound."
            for it in self._axes
            if it["call"] and it["call"]["model_is"] is Finding.BETTER
        ]
        if any(it.teacher for it in rows.axes.values()):
            self.notes.append("Check that the teacher's provider allows training on its answers.")

    def save(self, folder: Any) -> None:
        saved = self.model.save(folder).folder
        self.path = str(folder)
        unrecorded = record_copy(
            self._texts.store, Kind.MODEL, saved, self._rows.item_ids, self.model.version
        )
        self.notes = [*self.notes, *unrecorded]

    @property
    def frame(self) -> pd.DataFrame:
        return pd.json_normalize(self._axes, sep="_")

    @cached_property
    def latency_ms(self) -> float:
        """The mean time to classify a new text on this machine.

        The model is sure of the texts that it was fitted on, and skips the encoder for them. So
        the encoder is timed apart, and counted for the share that took it in validation.
        """
        texts = self._rows.texts[:: max(len(self._rows.texts) // _TIMED_TEXTS, 1)]
        quick = _mean_ms(self.model.classify_quickly, texts)
        if self.model.encoder is None:
            return quick
        share: float = max(it.facts.get("encoder_share", 0.0) for it in self.model.axes.values())
        return quick + share * _mean_ms(self.model.encoder.embed, texts[::4])

    @property
    def snippet(self) -> str:
        axes = list(self.model.axes)
        entry = {"name": Verbatim(f"{axes[0]}-local"), "type": "local", "axis": Verbatim(axes[0])}
        if len(axes) > 1:
            entry = {"name": "local", "type": "local"}
        config = {"config": {"model_path": self.path or "models/local"}}
        advice = "# Under `classifiers:`, above the call. Give the call `only_if_unset: true`.\n"
        return advice + to_yaml([entry | config])

    def _axis(self, axis: str | None) -> str:
        if axis is not None and axis not in self._rows.axes:
            raise DataError(
                f'The model has no axis "{axis}". {suggest(axis, self._rows.axes, "axes")}'
            )
        return axis or next(iter(self._rows.axes))

    def likely_label_errors(self, axis: str | None = None, top: int = 20) -> pd.DataFrame:
        """The labels that a model which had not seen them contradicts most firmly."""
        name = self._axis(axis)
        evidence, predicted = self._rows.axes[name].evidence, self.predictions[name]
        label = evidence.label[predicted.at]
        doubted = np.flatnonzero(
            (label != 0) & ~evidence.vocabulary.is_right(predicted.guess, label)
        )
        doubted = doubted[np.argsort(-predicted.confidence[doubted], kind="stable")[:top]]
        return self._texts.of(evidence.item_ids[predicted.at[doubted]]).assign(
            label=[evidence.vocabulary.name(it) for it in label[doubted].tolist()],
            model_says=[evidence.vocabulary.name(it) for it in predicted.guess[doubted].tolist()],
            confidence=predicted.confidence[doubted].round(3),
        )

    def explain(self, text: str, axis: str | None = None, top: int = 8) -> pd.DataFrame:
        """The words of `text` that most favour the model's verdict, with their log-odds."""
        name, read = self._axis(axis), Preparation.from_json(self.model.preparation)(text)
        verdict = self.model.classify(read, name).value
        words = self.model.explain(read, name, top)
        return pd.DataFrame(
            [(verdict, *it) for it in words], columns=["verdict", "words", "weight"]
        )

    def learning_curve(self, axis: str | None = None) -> pd.DataFrame:
        """The share of held-out targets matched by models fitted on ever more rows."""
        points = learning_curve(
            self._rows.texts,
            self._rows.axes[self._axis(axis)].data,
            sessions=self._rows.sessions,
            encoder=self._options.encoder if self.model.encoder else None,
            seed=self._options.seed,
        )
        return pd.DataFrame(
            {"rows": rows, "n": tested}
            | with_interval("matched", share_from_size(right / tested, tested))
            for rows, right, tested in points
        )

    def plot_learning_curve(self, axis: str | None = None, ax: "Axes | None" = None) -> "Axes":
        from routelab.lab.results import figures as draw

        ax, curve = draw.canvas(ax), self.learning_curve(axis)
        if curve.empty:
            draw.nothing(ax, "There are too few rows for a learning curve.")
            return ax
        ax.plot(curve["rows"], curve["matched"], **draw.pen(0))
        ax.fill_between(
            curve["rows"],
            curve["matched_low"],
            curve["matched_high"],
            color=draw.colour(0),
            alpha=0.15,
        )
        ax.set_xscale("log")
        ax.set_xticks(curve["rows"], [f"{it:,}" for it in curve["rows"]])
        ax.minorticks_off()
        taught = self._rows.axes[self._axis(axis)].teacher
        what = "Agreement with labels or teacher" if taught else "Accuracy"
        title = f"What more rows would bring (n = {curve['n'].iloc[0]:,} held out, 95% band)"
        draw.label(ax, title, "Rows fitted", what, percent="y")
        return ax

    def conclusion(self, tolerance: float = _TOLERANCE) -> Conclusion:
        """`tolerance` is the most accuracy that you would give up."""
        return Conclusion(self._conclude(tolerance), self.to_dict)

    def _conclude(self, tolerance: float = _TOLERANCE) -> str:
        return " ".join(
            replacement.describe(it, self._options.max_error, tolerance) for it in self._axes
        )

    def _data(self) -> dict[str, Any]:
        common = {"out": self.path, "version": self.model.version, "latency_ms": self.latency_ms}
        return self._axes[0] | common | {"axes": self._axes}

    def _lines(self) -> list[tuple[str, str, int, tuple[float, float, float]]]:
        lines = []
        for row in self._axes:
            lines.append((row["axis"], "local model alone", row["n"], interval_of(row, "accuracy")))
            if call := row["call"]:
                name = call["classifier"]
                lines.append(
                    (row["axis"], f"{name} alone", call["n"], interval_of(call, "accuracy"))
                )
                chained = interval_of(call, "chained_accuracy")
                lines.append((row["axis"], f"local, then {name}", call["n_chained"], chained))
        return [line for line in lines if line[2]]

    def tables(self) -> dict[str, pd.DataFrame]:
        accuracy = [(*line[:3], say.percent_range(line[3])) for line in self._lines()]
        serving = [
            {
                "axis": row["axis"],
                "rows fitted": row["n_fit"],
                "threshold": say.decimal(row["threshold"]),
                "certified": row["certified"],
                "answered locally": say.percent_range(interval_of(row, "coverage")),
                "its time": say.duration(self.latency_ms),
                "time saved": say.duration((row["call"] or {}).get("saved_ms_per_request")),
                "saved per 1,000": say.dollars((row["call"] or {}).get("saved_usd_per_1000")),
            }
            for row in self._axes
        ]
        return {
            "On labels that it had not seen": pd.DataFrame(
                accuracy, columns=["axis", "answered by", "n", "accuracy"]
            ),
            "In service (times are means per request)": pd.DataFrame(serving),
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._lines())

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        if not (lines := self._lines()):
            draw.nothing(
                ax, "Accuracy needs labels. Agreement with a teacher is in the conclusion."
            )
            return
        several = len(self._axes) > 1
        names = [f"{axis + ': ' if several else ''}{who} (n = {n:,})" for axis, who, n, _ in lines]
        styles = [6 if who.startswith("local") else 1 for _, who, _, _ in lines]
        draw.whiskers(ax, names, [line[3] for line in lines], styles)
        ax.set_xlim(0, 1.02)
        draw.label(
            ax,
            "The local model on labels that it had not seen",
            "Accuracy, with its 95% interval",
            percent="x",
        )


def _mean_ms(work: Callable[[str], object], texts: Sequence[str]) -> float:
    started = time.perf_counter()
    for text in texts:
        work(text)
    return (time.perf_counter() - started) * 1000 / len(texts)
