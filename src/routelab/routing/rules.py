"""`policy` routers: rules in order of priority, the first match winning."""

from collections.abc import ItemsView, Sequence

from routelab.classifiers.stack import ClassifierStack
from routelab.config.conditions import REQUEST_KEYS, Equals, Score, When, describe, leaves
from routelab.config.document import Place, Problem
from routelab.config.problems import raise_any
from routelab.config.routers import PolicyRouter, Refusal
from routelab.core.errors import not_a
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.destinations import Destinations, accepts
from routelab.routing.evaluator import CompiledRule, Values, compile_condition


class Policy:
    def __init__(
        self, entry: PolicyRouter, index: int, stack: ClassifierStack, destinations: Destinations
    ) -> None:
        self.name, self.models = entry.name, entry.models
        self._destinations, self._settings = destinations, stack.config.settings
        declared = []
        for number, rule in enumerate(entry.config.rules):
            place = ("routers", index, "config", "rules", number)
            when = stack.config.whens[place]
            _check_scores(stack, when)
            if rule.enabled:
                test = compile_condition(
                    when.condition, rule.on_unknown is not None, [self._settings.routing.task_axis]
                )
                spelled = describe(when.condition)
                if when.modalities:
                    spelled += f", and its target accepts {', '.join(sorted(when.modalities))}"
                declared.append(
                    CompiledRule(
                        entry.name, rule.name or str(number + 1), place, rule, when, test, spelled
                    )
                )
        by_size = entry.config.ties == "most_conditions"
        self.rules = sorted(
            declared,
            key=lambda compiled: (
                -compiled.rule.priority,
                -len(list(leaves(compiled.when.condition))) if by_size else 0,
            ),
        )
        task_axis = self._settings.routing.task_axis
        self._steps = [
            (_required_values(compiled.when, task_axis), (compiled, False), compiled)
            for compiled in self.rules
        ]
        self.must_resolve = [
            compiled for compiled in declared if compiled.rule.on_unknown == "fail_request"
        ]
        found = [leaf for compiled in declared for leaf in leaves(compiled.when.condition)]
        merged = {classifier.name for classifier in stack.merged}
        self.consults = list(
            dict.fromkeys(
                leaf.classifier
                for leaf in found
                if isinstance(leaf, Score) and leaf.classifier and leaf.classifier not in merged
            )
        )
        """The on-demand classifiers that its rules refer to."""
        self.reads = {
            leaf.key for leaf in found if isinstance(leaf, Equals) and leaf.key in REQUEST_KEYS
        }

    def refuse_if_unresolved(self, decision: Decision, values: Values) -> None:
        for compiled in self.must_resolve:
            if compiled.test(values, decision.classified) is None:
                # The trace shows what the other rules made of the request, though none may serve it.
                decision.tried += [
                    (rule, rule.test(values, decision.classified)) for rule in self.rules
                ]
                message = (
                    f'rule "{compiled.name}" could not be decided, because a classifier failed'
                )
                raise RefusedError(503, message, "rule", "decision_unresolved")

    def route(self, decision: Decision, values: Values) -> Sequence[Target]:
        """The first matching rule's targets, or none to pass to the next router."""
        signals, note, held = decision.classified, decision.tried.append, values.items()
        for plain, missed, compiled in self._steps:
            if not plain <= held:
                note(missed)
                continue
            result = compiled.test(values, signals)
            if result is False or (result is None and compiled.rule.on_unknown != "match"):
                note((compiled, result))
                continue
            rule = compiled.rule
            why = (
                "a classifier failed, and on_unknown is match"
                if result is None
                else compiled.spelled
            )
            reason = f'rule {compiled.name} of router "{self.name}" matched: {why}'
            if isinstance(rule.target, Refusal):
                note((compiled, result))
                decision.rule = compiled
                stop = rule.target.stop
                raise RefusedError(stop.error, stop.message, "rule", "stopped", reason)
            alias = self._settings.aliases.get(rule.target or "")
            if rule.provider not in self._settings.providers and not (alias and alias.type):
                note((compiled, "its target does not exist, so this router fails"))
                decision.warnings.append(
                    f'Router "{self.name}" failed: the target of its rule {compiled.name} does not exist.'
                )
                return ()
            targets = (
                self._destinations.named(rule.target)
                if rule.target
                else self._destinations.at(rule.provider or "", rule.model, decision.request)
            )
            if needs := compiled.when.modalities:
                able = [each for each in targets if accepts(each, needs)]
                targets = able if able and able[0] is targets[0] else []
            if not targets:
                note((compiled, "skipped: its target is off, or does not accept those modalities"))
                continue
            note((compiled, result))
            decision.rule, decision.decided_by, decision.reason = compiled, "rule", reason
            return targets
        return ()


def _required_values(when: When, caseless: str) -> ItemsView[str, object]:
    """The exact values without which a rule is false. Most rules fail on these, in one step."""
    parts = when.condition.parts
    return {
        part.key: part.value for part in parts if isinstance(part, Equals) and part.key != caseless
    }.items()


def _check_scores(stack: ClassifierStack, when: When) -> None:
    for leaf in leaves(when.condition):
        if isinstance(leaf, Score) and leaf.classifier is not None:
            check_label(stack, leaf.classifier, leaf.axis, leaf.label, leaf.place)


def check_label(
    stack: ClassifierStack, name: str, axis: str | None, label: str | None, place: Place
) -> None:
    """Check a rule's axis and label. A local model's are known only once it is loaded."""
    classifier = stack.classifiers[name]
    offers = classifier.offers
    problem: Problem | None = None
    if axis is not None and axis not in offers:
        problem = (*place, "axis"), not_a(axis, f"an axis of {name}", offers, "axes")
    elif axis is None and len(classifier.axes) > 1 and not classifier.has_main_axis:
        problem = place, f'needs an "axis", since {name} has several: {", ".join(offers)}'
    elif label is not None and label not in (labels := offers[axis or next(iter(offers))] or ()):
        problem = (*place, "label"), not_a(label, f"a label of {name}", labels, "labels")
    raise_any(stack.config.document, [problem] if problem else [])
