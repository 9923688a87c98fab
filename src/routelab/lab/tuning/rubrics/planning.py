"""What a rubric trial will try, and what that may cost. Nothing here makes a call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from routelab.classifiers.stack import ClassifierStack
from routelab.config.document import read_document
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.locations import ConfigSource, StrPath, user_path
from routelab.core.verdict import SET_AXES
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.running.spending import Spending
from routelab.lab.tuning.rubrics.candidates import MOST_CANDIDATES, Learner, learner_for
from routelab.lab.tuning.rubrics.guard import CopyGuard
from routelab.lab.tuning.rubrics.rewriting import LONGEST_QUESTION, MOST_LABELS_REWRITTEN, Writer
from routelab.lab.tuning.rubrics.scoring import calls_in, successive_halving
from routelab.lab.tuning.rubrics.splits import FEWEST_LABELS, Part, split
from routelab.lab.tuning.rubrics.variants import Rubric, Variant, find_rubric
from routelab.store.database import Store
from routelab.store.queries import Window


class RubricOptions(NamedTuple):
    search: bool | None
    examples: bool
    variants: Mapping[str, Mapping[str, Any]] | StrPath | None
    writer: str | None
    rounds: int
    sensitivity: bool
    axis: str | None
    max_rows: int
    test_rows: int | None
    dry_run: bool


class CallEstimate(NamedTuple):
    calls: int
    cost_usd: float | None

    def __str__(self) -> str:
        price = (
            "no price is known" if self.cost_usd is None else f"about {say.dollars(self.cost_usd)}"
        )
        return f"Up to {say.count(self.calls, 'call')} to make: {price}."


@dataclass(frozen=True, eq=False)
class Plan:
    rubric: Rubric
    parts: Mapping[str, Part]
    evidence: Evidence
    guard: CopyGuard
    variants: list[Variant]
    learner: Learner | None
    writer: Writer | None
    rounds: int
    sensitivity: bool

    def rows(self, part: str) -> int:
        return len(self.parts[part].items)

    def estimate(self) -> CallEstimate:
        """Price the trial as if every round ran and no reply were cached."""
        development = (1 + len(self.variants)) * self.rows("development")
        test = 2 * self.rows("test") if self.variants or self.rounds else 0
        return self._estimate(self.rounds, development + self._sensitivity_calls + test)

    def fits_a_round_and_the_test(self, spending: Spending) -> bool:
        afterwards = 2 * self.rows("test") + self._sensitivity_calls
        return spending.has_room(*self._estimate(1, afterwards))

    @property
    def _sensitivity_calls(self) -> int:
        """The development split is asked again, and with the options reversed."""
        return 2 * self.rows("development") if self.sensitivity else 0

    def _estimate(self, rounds: int, other_calls: int) -> CallEstimate:
        candidates = int(self.writer is not None)
        if self.learner is not None:
            candidates += MOST_CANDIDATES + self.learner.with_examples
        stages = successive_halving(candidates, self.rows("development"))
        calls = other_calls + rounds * (self.rows("train") + calls_in(stages))
        rewrites, rewrite_price = 0, 0.0
        if self.writer is not None:
            rewrites = rounds * min(len(self.rubric.current.descriptions), MOST_LABELS_REWRITTEN)
            rewrite_price = _or_nan(self.writer.estimate_cost("x" * LONGEST_QUESTION))
        cost = calls * self._price_of_a_call + rewrites * rewrite_price
        return CallEstimate(calls + rewrites, None if math.isnan(cost) else cost)

    @cached_property
    def _price_of_a_call(self) -> float:
        """The mean price with the longest rubric that is known, or is likely to be tried."""
        known = [self.rubric.current, *self.variants]
        if self.learner is not None:
            known.append(self.rubric.write("long", self.learner.long_draft(known[0].draft)))
        classifier = max(known, key=lambda variant: variant.length).classifier
        texts = [classifier.read(item.request) for item in self.parts["development"].items]
        return fmean([_or_nan(classifier.estimate_cost(text)) for text in texts] or [0.0])


def _or_nan(price: float | None) -> float:
    return math.nan if price is None else price


def plan_trial(store: Store, config: ConfigSource, name: str, options: RubricOptions) -> Plan:
    changes = _given_variants(options)
    searches = _wants_search(options)
    if min(options.max_rows, options.test_rows or math.inf) < FEWEST_LABELS or options.rounds < 1:
        raise DataError(
            f"{option('max_rows')} and {option('test_rows')} must be {FEWEST_LABELS} or more, "
            f"and {option('rounds')} 1 or more."
        )
    if not (config and name):
        raise DataError("Trying rubrics needs a config, and the name of a classifier in it.")
    stack = ClassifierStack.from_config(config)
    axes = stack.named(name).axes
    with store.read() as connection:
        axis = options.axis or (axes[0] if len(axes) == 1 else None)
        evidence = load_evidence(connection, axis, Window())
        rubric = find_rubric(stack, name, evidence.axis.name)
        parts = split(connection, evidence, options.max_rows, options.test_rows)
    rounds = options.rounds if searches or options.writer is not None else 0
    if rounds and rubric.axis in SET_AXES:
        raise DataError(
            f"A search or a writer needs one label for each request, and {say.name(rubric.axis)} "
            f"has sets. Try descriptions of your own with {option('variants')}."
        )
    writer = None if options.writer is None else Writer(stack.config, options.writer)
    variants = [rubric.vary(str(key), change) for key, change in changes.items()]
    parts = {key: part.as_classified(stack.config) for key, part in parts.items()}
    requests = [item.request for key in ("train", "development") for item in parts[key].items]
    guard = CopyGuard(
        (text for each in requests for text in {each.text, rubric.current.classifier.read(each)}),
        allowed=(f"{label} {text}" for label, text in rubric.current.descriptions.items()),
    )
    learner = None
    if searches:
        learner = learner_for(rubric, parts["train"], evidence.vocabulary, guard, options.examples)
    return Plan(
        rubric, parts, evidence, guard, variants, learner, writer, rounds, options.sensitivity
    )


def _given_variants(options: RubricOptions) -> Mapping[Any, Any]:
    if (changes := options.variants) is None:
        return {}
    if not isinstance(changes, Mapping):
        changes = read_document(user_path(changes)).value
    if not (isinstance(changes, Mapping) and changes):
        raise DataError(
            "The variants must be a map of names, each with its labels or instructions."
        )
    return changes


def _wants_search(options: RubricOptions) -> bool:
    has_other_work = bool(options.variants or options.sensitivity)
    if options.search is None:
        return options.examples or options.writer is not None or not has_other_work
    if not options.search and options.examples:
        raise DataError(f"{option('examples', True)} is a part of the search, which is turned off.")
    if not (options.search or options.writer or has_other_work):
        raise DataError(
            f"With the search turned off, give {option('variants')}, {option('writer')} or "
            f"{option('sensitivity', True)}."
        )
    return options.search
