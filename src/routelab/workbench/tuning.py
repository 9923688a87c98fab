"""Thresholds, cascades, and replaying a config before it ships."""

from typing import TYPE_CHECKING, Literal

from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    import httpx

    from routelab.tuning.cascade import Cascade
    from routelab.tuning.replay import Replay
    from routelab.tuning.threshold import Threshold


class TuningMethods(Base):
    def tune_threshold(
        self,
        classifier: str | None = None,
        max_error: float = 0.05,
        *,
        config: StrPath | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Threshold":
        """The most traffic that a classifier can answer at `max_error`, with a 95% guarantee.

        With several classifiers and none named, it is the one whose confidence takes most values.
        """
        from routelab.analysis.evidence import load_evidence
        from routelab.classifiers.stack import ClassifierStack
        from routelab.tuning.threshold import VERDICT_COLUMNS, Threshold, most_graded

        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span = window(since, until)
            evidence = load_evidence(connection, axis, span, as_list(classifier), VERDICT_COLUMNS)
            if classifier is None and len(evidence.classifiers) > 1:
                classifier = most_graded(evidence, stack)
                evidence = load_evidence(connection, axis, span, [classifier], VERDICT_COLUMNS)
            return Threshold(connection, evidence, classifier, max_error, stack)

    def tune_cascade(
        self,
        classifiers: Names = None,
        *,
        accuracy: float | None = None,
        tolerance: float = 0.01,
        minimise: Literal["cost", "latency", "calls"] | None = None,
        config: StrPath | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Cascade":
        """The cheapest chain that reaches `accuracy`, or comes within `tolerance` of the best classifier."""
        from routelab.analysis.evidence import load_evidence
        from routelab.classifiers.stack import ClassifierStack
        from routelab.tuning.cascade import Cascade
        from routelab.tuning.cascade_search import Goal
        from routelab.tuning.threshold import VERDICT_COLUMNS

        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span, named = window(since, until), as_list(classifiers)
            evidence = load_evidence(connection, axis, span, named, VERDICT_COLUMNS)
            if (
                stack is not None
                and not named
                and (configured := [it for it in evidence.classifiers if it in stack.classifiers])
            ):
                evidence = load_evidence(connection, axis, span, configured, VERDICT_COLUMNS)
            return Cascade(connection, evidence, Goal(accuracy, tolerance, minimise), stack)

    def replay(
        self,
        config: StrPath,
        against: StrPath | None = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        trust_names: bool = False,
        call: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "Replay":
        """Send stored traffic through a config. It makes no paid call unless `call` is set."""
        from routelab.config.loader import load_config
        from routelab.core.sync import run_sync
        from routelab.runs.trial import Allowance, trial
        from routelab.tuning.replay import Replay

        new, old, span = (
            load_config(config),
            None if against is None else load_config(against),
            window(since, until),
        )
        with self._progress() as progress:

            def once() -> Replay:
                with self.store.read() as connection:
                    return Replay(connection, new, old, span, trust_names, self._texts, progress)

            async def with_calls() -> Replay:
                """An answer can open the gate of the next classifier, so it takes a few rounds."""
                result = once()
                async with trial(
                    self.store, Allowance(max_cost, max_calls, transport=transport), progress
                ) as asking:
                    asked: set[tuple[str, int]] = set()
                    while not asking.stopped and (gaps := result.gaps(asked)):
                        for classifier, items in gaps:
                            await asking.ask(classifier, items)
                            asked.update((classifier.version, it.id) for it in items)
                        result = once()
                spending = asking.calls.spending
                stop = f" It stopped because {asking.stopped}." if asking.stopped else ""
                result.notes = [*result.notes, f"Paid calls made: {spending.calls:,}.{stop}"]
                return result

            return run_sync(with_calls) if call else once()
