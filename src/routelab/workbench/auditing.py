"""Checking what classifiers read."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from routelab.core.errors import DataError
from routelab.core.locations import StrPath
from routelab.core.matching import Mode
from routelab.core.times import Moment
from routelab.store import queries
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    import httpx

    from routelab.classifiers.stack import ClassifierStack
    from routelab.core.preparation import Block
    from routelab.lab.audit.audit import Audit
    from routelab.lab.audit.patterns import PatternTest
    from routelab.lab.audit.stripping import Stripping
    from routelab.lab.running.trial import Allowance
    from routelab.store.runs import StoredItem


class AuditingMethods(Base):
    def audit(
        self,
        config: StrPath | None = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        max_items: int = 20_000,
        sample: int = 400,
        max_calls: int | None = None,
        max_cost: float | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "Audit":
        """Boilerplate, cut-off questions, repeats, outages, and what gates kept from view.

        With a config it also prices a `sample` of what each classifier never saw, and tries
        stripping the boilerplate. It makes paid calls only if `max_calls` or `max_cost` is given.
        """
        from routelab.classifiers.stack import ClassifierStack
        from routelab.lab.audit.audit import Audit
        from routelab.lab.audit.boilerplate import find_boilerplate
        from routelab.lab.evidence.evidence import load_evidence
        from routelab.lab.running.trial import Allowance
        from routelab.store.runs import sample_items

        if min(max_items, sample) < 1:
            raise DataError(f"max_items is {max_items} and sample is {sample}. Give 1 or more.")
        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span = window(since, until)
            evidence = load_evidence(connection, axis, span)
            items = sample_items(connection, span, max_items)
            definitions = dict(queries.definitions(connection))
        if stack is not None:  # What was stored with the verdicts outranks today's config.
            configured = stack.definitions(stack.classifiers.values())
            definitions = {key[0]: it for key, it in configured.items()} | definitions
        found = find_boilerplate(item.request.text for item in items)
        audit = Audit(evidence, items, found, definitions, self._texts)
        if stack is None:
            return audit
        partial = [
            name
            for name, judged in evidence.classifiers.items()
            if name in stack.classifiers and len(judged.at) < len(evidence.items)
        ]
        audit.gaps = self._price_gaps(stack, partial, span, sample)
        if found:
            calls = 0 if max_calls is None and max_cost is None else max_calls
            allowance = Allowance(max_cost, calls, transport=transport)
            blocks = [it.block for it in found]
            tried = self._try_stripping(stack, evidence.axis.name, blocks, items, allowance)
            audit.stripping, audit.patch = tried.frame, tried.patch if self._texts.shown else ""
            audit.notes += tried.notes
        return audit

    def _price_gaps(
        self, stack: "ClassifierStack", names: Sequence[str], span: queries.Window, sample: int
    ) -> pd.DataFrame:
        """What `run --sample` would plan for each classifier."""
        from routelab.core.sync import run_sync
        from routelab.lab.running.runner import Run, RunOptions

        rows = []
        for name in names:
            options = RunOptions([name], span, sample=sample, dry_run=True)
            with self._progress() as progress:
                plan = run_sync(Run(self.store, stack, options, progress).execute)
            if plan.items:
                command = ["routelab", "run", "--config", str(stack.config.path)]
                command += ["--classifier", name, "--sample", str(sample)]
                rows.append(
                    {
                        "classifier": name,
                        "items": plan.items,
                        "calls": plan.planned_calls,
                        "usd": None if plan.unpriced else plan.estimate,
                        "command": shlex.join(command),
                    }
                )
        return pd.DataFrame(rows, dtype=object)

    def _try_stripping(
        self,
        stack: "ClassifierStack",
        axis: str,
        blocks: Sequence["Block"],
        items: Sequence["StoredItem"],
        allowance: "Allowance",
    ) -> "Stripping":
        from routelab.core.sync import run_sync
        from routelab.lab.audit.stripping import try_stripping
        from routelab.lab.running.trial import trial

        async def strip() -> "Stripping":
            with self._progress() as progress:
                async with trial(self.store, allowance, progress) as asking:
                    return await try_stripping(asking, stack, axis, blocks, items)

        return run_sync(strip)

    def try_patterns(
        self,
        patterns: Names,
        *,
        mode: Mode = "regex",
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "PatternTest":
        """Which of the distinct stored system prompts each candidate `match` pattern hits."""
        from routelab.lab.audit.patterns import PatternTest

        with self.store.read() as connection:
            return PatternTest(
                connection, window(since, until), as_list(patterns), mode, self._texts
            )
