"""The result of `train`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from routelab.config.editing import Verbatim, as_classifiers
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.locations import StrPath
from routelab.core.preparation import Preparation
from routelab.evaluation.intervals import share_from_size
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.bill import Bill, Billed
from routelab.lab.results.result import Conclusion, interval_of, with_interval
from routelab.lab.training.conclusion import describe
from routelab.lab.training.replacement import Predicted
from routelab.lab.training.saving import record_training, save_model
from routelab.lab.training.training_set import TrainingSet
from routelab.learn.model import LocalModel
from routelab.learn.training import learning_curve

_TOLERANCE = 0.02
_LAST_STEP = 0.7
"""The largest share of the model's own rows on which a learning curve fits another."""
_TIMED_TEXTS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Billed):
    """Whether a local model can replace the call, from requests that it was not fitted on.

    Attributes
    ----------
    frame : DataFrame
        For each axis: accuracy, the share answered, the certificate, and the call's figures.
    path : str or None
        The folder that the model was saved in.
    snippet : str
        The model's entry for a config or, given a config, the diff that puts it there.

    Examples
    --------
    >>> trained = lab.train(encoder=None, max_rows=200)
    >>> trained.conclusion()
    >>> trained.likely_label_errors(top=3)
    """

    title = "Local model"

    model: LocalModel
    path: str | None
    axes: list[dict[str, Any]]
    predictions: Mapping[str, Predicted]
    _rows: TrainingSet
    _texts: Texts
    _seed: int
    notes: Sequence[str] = ()
    change: str | None = None
    """Given a config, the diff that puts the model into it."""
    bill: Bill | None = None

    @property
    def evidence(self) -> dict[str, Evidence]:
        return {name: rows.evidence for name, rows in self._rows.axes.items()}

    @property
    def frame(self) -> pd.DataFrame:
        return pd.json_normalize(self.axes, sep="_")

    @cached_property
    def latency_ms(self) -> float:
        """The mean time to classify a new text on this machine."""
        texts = self._rows.texts
        return self.model.usual_ms(texts[:: max(len(texts) // _TIMED_TEXTS, 1)])

    @property
    def snippet(self) -> str:
        if self.change is not None:
            return self.change
        axes = list(self.model.axes)
        entry = {"name": Verbatim(f"{axes[0]}-local"), "type": "local", "axis": Verbatim(axes[0])}
        if len(axes) > 1:
            entry = {"name": "local", "type": "local"}
        config = {"config": {"model_path": self.path or "models/local"}}
        advice = "# Under classifiers, above the call. Give the call only_if_unset: true.\n"
        if uncertified := [
            say.shorten(row["axis"], 80) for row in self.axes if not row["certified"]
        ]:
            advice += f"# Not certified on {', '.join(uncertified)}: it answers with no promise.\n"
        return advice + as_classifiers([entry | config])

    def save(self, folder: StrPath) -> None:
        """Save the model. Another model in that folder is kept beside it, as `FOLDER-VERSION`.

        Parameters
        ----------
        folder : path
            A new or empty folder, or one that holds a model.
        """
        saved, _ = save_model(self.model, folder, replace=True)
        record_training(self._texts.store, self._rows.item_ids, self.model, saved)

    def _axis(self, axis: str | None) -> str:
        if axis is not None and axis not in self._rows.axes:
            hint = suggest(axis, self._rows.axes, "axes")
            raise DataError(f'The model has no axis "{axis}". {hint}')
        return axis or next(iter(self._rows.axes))

    def likely_label_errors(self, axis: str | None = None, top: int = 20) -> pd.DataFrame:
        """List the labels that a model which had not seen them contradicts most firmly.

        Parameters
        ----------
        axis : str, optional
            One of the model's axes. By default, the first.
        top : int
            How many to list.
        """
        name = self._axis(axis)
        evidence, predicted = self.evidence[name], self.predictions[name]
        label, vocabulary = evidence.any_label[predicted.at], evidence.vocabulary
        doubted = np.flatnonzero((label != 0) & ~vocabulary.is_right(predicted.guess, label))
        total = len(doubted)
        doubted = doubted[np.argsort(-predicted.confidence[doubted], kind="stable")[:top]]
        return self._texts.of(evidence.item_ids[predicted.at[doubted]], total).assign(
            label=[vocabulary.name(code) for code in label[doubted].tolist()],
            model_says=[vocabulary.name(code) for code in predicted.guess[doubted].tolist()],
            confidence=predicted.confidence[doubted].round(3),
        )

    def explain(self, text: str, axis: str | None = None, top: int = 8) -> pd.DataFrame:
        """List the words that most favour the model's verdict, with their log-odds.

        Parameters
        ----------
        text : str
            A request's text.
        axis : str, optional
            One of the model's axes. By default, the first.
        top : int
            How many words to list.
        """
        name, prepared = self._axis(axis), Preparation.from_json(self.model.preparation)(text)
        verdict = self.model.classify(prepared, name).value
        rows = [(verdict, *weighted) for weighted in self.model.explain(prepared, name, top)]
        return pd.DataFrame(rows, columns=["verdict", "words", "weight"])

    def learning_curve(self, axis: str | None = None) -> pd.DataFrame:
        """Fit models on ever more requests, and measure each on labels that it had not seen.

        The last row is the trained model itself. With no labels, the measure is agreement with
        the teacher.

        Parameters
        ----------
        axis : str, optional
            One of the model's axes. By default, the first.
        """
        name = self._axis(axis)
        own = self._own_point(next(row for row in self.axes if row["axis"] == name))
        points = learning_curve(
            self._rows.texts,
            self._rows.axes[name].data,
            sessions=self._rows.sessions,
            encoder=self.model.encoder,
            seed=self._seed,
            most_rows=int(own["rows"] * _LAST_STEP) if own else None,
        )
        smaller = [
            {"rows": size, "n": tested}
            | with_interval("matched", share_from_size(right / tested, tested))
            for size, right, tested in points
        ]
        return pd.DataFrame([*smaller, own] if own and smaller else smaller)

    @staticmethod
    def _own_point(row: dict[str, Any]) -> dict[str, Any] | None:
        """The figure that the tables give, so that the curve ends at it and not at a second one."""
        call = row["call"]
        if row["n"]:
            n, estimate = row["n"], interval_of(row, "accuracy")
        elif call and call["classifier"] == row["teacher"] and call["n_agreement"]:
            n, estimate = call["n_agreement"], interval_of(call, "agreement")
        else:
            return None
        return {"rows": row["n_fit"], "n": n} | with_interval("matched", estimate)

    def plot_learning_curve(
        self, axis: str | None = None, ax: "lazy.Axes | None" = None
    ) -> "lazy.Axes":
        """Draw the learning curve, to see what more labels would bring.

        Parameters
        ----------
        axis : str, optional
            One of the model's axes. By default, the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.results import figures as draw

        if (curve := self.learning_curve(axis)).empty:
            return draw.nothing(ax, "There are too few labels for a learning curve.")
        ax, sizes = draw.canvas(ax), curve["rows"]
        ax.plot(sizes, curve["matched"], **draw.pen(0))
        band = curve["matched_low"], curve["matched_high"]
        ax.fill_between(sizes, *band, color=draw.colour(0), alpha=0.15)
        ax.set_xscale("log")
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.minorticks_off()
        has_labels = any(row["n"] for row in self.axes if row["axis"] == self._axis(axis))
        what = "Accuracy" if has_labels else "Agreement, which is not accuracy"
        last = curve.iloc[-1]
        title = (
            f"What more data would bring: {last['matched']:.1%} so far "
            f"(n = {int(last['n']):,}, 95% band)"
        )
        draw.label(ax, title, "Requests learnt from", what, percent="y")
        return ax

    def conclusion(self, tolerance: float = _TOLERANCE) -> Conclusion:
        """Say whether the model can replace the call, and what to do next.

        Parameters
        ----------
        tolerance : float
            The most accuracy that you would give up, where `max_error` set the promise.
        """
        return Conclusion(self._conclude(tolerance), self.to_dict)

    def _conclude(self, tolerance: float = _TOLERANCE) -> str:
        sentences = [describe(row, tolerance) for row in self.axes]
        return " ".join([*sentences, self.bill.money() if self.bill else ""]).rstrip()

    def _data(self) -> dict[str, Any]:
        common = {"out": self.path, "version": self.model.version, "latency_ms": self.latency_ms}
        if self.change is not None:
            common["change"] = self.change or None
        return self.axes[0] | common | {"axes": self.axes}

    def _lines(self) -> list[tuple[str, str, int, tuple[float, float, float]]]:
        lines = []
        for row in self.axes:
            lines.append((row["axis"], "local model alone", row["n"], interval_of(row, "accuracy")))
            if call := row["call"]:
                name, chained = call["classifier"], interval_of(call, "chained_accuracy")
                lines.append(
                    (row["axis"], f"{name} alone", call["n"], interval_of(call, "accuracy"))
                )
                lines.append((row["axis"], f"local, then {name}", call["n_chained"], chained))
        return [line for line in lines if line[2]]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables as they are shown, by caption."""
        accuracy = [(*line[:3], say.percent_range(line[3])) for line in self._lines()]
        serving = [
            {
                "axis": row["axis"],
                "threshold": say.decimal(row["threshold"]),
                "certified": row["certified"],
                "answered locally": say.percent_range(interval_of(row, "coverage")),
                "model's time": say.duration(self.latency_ms),
                "time saved": say.duration((row["call"] or {}).get("saved_ms_per_request")),
                "calls spared, per 1,000": say.dollars(
                    (row["call"] or {}).get("saved_usd_per_1000")
                ),
            }
            for row in self.axes
        ]
        return {
            "Accuracy on labels that the model had not seen, with 95% intervals": pd.DataFrame(
                accuracy, columns=["axis", "answered by", "labels", "accuracy"]
            ),
            "In service (times are means per request)": pd.DataFrame(serving),
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._lines())

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        if not (lines := self._lines()):
            draw.nothing(ax, "Accuracy needs labels. Agreement with the call is in the conclusion.")
            return
        several = len(self.axes) > 1
        names = [f"{axis + ': ' if several else ''}{who} (n = {n:,})" for axis, who, n, _ in lines]
        styles = [6 if who.startswith("local") else 1 for _, who, _, _ in lines]
        draw.whiskers(ax, names, [line[3] for line in lines], styles)
        ax.set_xlim(0, 1.02)
        title = "The local model on labels that it had not seen"
        draw.label(ax, title, "Accuracy, with its 95% interval", percent="x")
