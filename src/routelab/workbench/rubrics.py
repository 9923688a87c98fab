"""Finding where a rubric fails, and trying better ones."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from routelab.core.errors import DataError
from routelab.core.locations import StrPath, user_path
from routelab.core.verdict import FREE_TYPES, SET_AXES
from routelab.store.queries import Window
from routelab.workbench.base import Base

if TYPE_CHECKING:
    import httpx

    from routelab.lab.tuning.rubrics.boundaries import Boundaries
    from routelab.lab.tuning.rubrics.rubric import RubricTrial

_MOST_ROWS_READ = 10_000


class RubricMethods(Base):
    def boundaries(
        self,
        classifier: str | None = None,
        *,
        config: StrPath | None = None,
        axis: str | None = None,
    ) -> "Boundaries":
        """The label boundaries that a classifier gets wrong, and keywords from the labels. It makes no call."""
        from routelab.classifiers.stack import ClassifierStack
        from routelab.lab.evidence.evidence import load_evidence
        from routelab.lab.tuning.rubrics.boundaries import Boundaries
        from routelab.lab.tuning.rubrics.splits import split

        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            evidence = load_evidence(connection, axis, Window())
            parts = split(connection, evidence, _MOST_ROWS_READ)
        with_rubric = [it for it in evidence.classifiers.values() if it.type not in FREE_TYPES]
        judged = (
            evidence.only(classifier)
            if classifier
            else max(with_rubric, key=lambda it: len(it.at), default=None)
        )
        return Boundaries(evidence, judged, parts, self._texts, stack)

    def tune_rubric(
        self,
        config: StrPath,
        classifier: str,
        *,
        variants: Mapping[str, Mapping[str, Any]] | StrPath | None = None,
        writer: str | None = None,
        rounds: int = 6,
        sensitivity: bool = False,
        axis: str | None = None,
        max_rows: int = 200,
        max_cost: float | None = None,
        max_calls: int | None = None,
        concurrency: int = 8,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "RubricTrial":
        """Try your `variants`, or let the model `writer` improve the descriptions. Calls are cached and capped.

        A variant is a name with `labels` (label: description), `instructions` or both.
        """
        from routelab.classifiers.stack import ClassifierStack
        from routelab.config.document import read_document
        from routelab.core.sync import run_sync
        from routelab.lab.evidence.evidence import load_evidence
        from routelab.lab.running.trial import Allowance, trial
        from routelab.lab.tuning.rubrics.rewriting import Writer
        from routelab.lab.tuning.rubrics.rubric import RubricTrial
        from routelab.lab.tuning.rubrics.splits import FEWEST_ROWS, split
        from routelab.lab.tuning.rubrics.variants import Rubric, Scorer

        changes = (
            variants
            if variants is None or isinstance(variants, Mapping)
            else read_document(user_path(variants)).value
        )
        if variants is not None and not (isinstance(changes, Mapping) and changes):
            raise DataError(
                "The variants must be a map of names, each with its labels or instructions."
            )
        if not (changes or writer or sensitivity):
            raise DataError(
                "Give variants to try, a writer to improve the rubric, or ask for its sensitivity."
            )
        if max_rows < FEWEST_ROWS or concurrency < 1:
            raise DataError(f"max_rows must be {FEWEST_ROWS} or more, and concurrency 1 or more.")
        if not (config and classifier):
            raise DataError("Trying rubrics needs a config, and the name of a classifier in it.")
        stack = ClassifierStack.from_config(config)
        axes = stack.named(classifier).axes
        with self.store.read() as connection:
            evidence = load_evidence(
                connection, axis or (axes[0] if len(axes) == 1 else None), Window()
            )
            rubric, parts = (
                Rubric(stack, classifier, evidence.axis.name),
                split(connection, evidence, max_rows),
            )
        if writer is not None and rubric.axis in SET_AXES:
            raise DataError(f"A writer needs one label for each item, and {rubric.axis} has sets.")
        author = None if writer is None else Writer(stack.config, writer)

        async def run() -> RubricTrial:
            with self._progress() as progress:
                async with trial(
                    self.store, Allowance(max_cost, max_calls, concurrency, transport), progress
                ) as asking:
                    result = RubricTrial(
                        Scorer(asking, rubric, parts, evidence.vocabulary), self._texts
                    )
                    await result.try_variants(changes or {})
                    if author is not None:
                        await result.improve(author, rounds)
                    if sensitivity:
                        await result.measure_sensitivity()
                    await result.score_locked_test()
            return result

        return run_sync(run)
