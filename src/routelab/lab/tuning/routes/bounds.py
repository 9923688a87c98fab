"""The bounds in a config's `score` and `confidence` predicates that read one axis."""

from dataclasses import dataclass, replace

from routelab.config.conditions import Condition, Group, Score, leaves
from routelab.config.document import Place
from routelab.config.editing import set_value
from routelab.config.loader import Config
from routelab.config.routers import PolicyRouter, Rule
from routelab.core.signals import Signals
from routelab.routing.evaluator import look_up


@dataclass(frozen=True, eq=False)
class Bound:
    rule: Rule
    name: str
    leaf: Score
    sign: str
    value: float

    @property
    def is_floor(self) -> bool:
        return self.sign.startswith("gt")

    def written(self, text: str, value: float) -> str:
        leaf = self.leaf
        place = (*leaf.place, *([] if leaf.classifier else [leaf.axis or ""]), self.sign)
        return text if value == self.value else set_value(text, place, value)

    def moved(self, config: Config, value: float) -> Config:
        """Return the config with this bound at `value`, which may be infinite."""

        def within(condition: Condition) -> Condition:
            if isinstance(condition, Group):
                return group(condition)
            moved = replace(self.leaf, bounds=((self.sign, value),))
            return moved if condition is self.leaf else condition

        def group(condition: Group) -> Group:
            return replace(condition, parts=tuple(map(within, condition.parts)))

        whens = {
            at: replace(when, condition=group(when.condition)) for at, when in config.whens.items()
        }
        return replace(config, whens=whens)

    def score_in(self, signals: Signals) -> float | None:
        """Return the score that the bound was compared with in one decision."""
        return look_up(self.leaf, signals)[1]


def bounds_on(config: Config, axis: str) -> list[Bound]:
    """A predicate with a bound on each side is left out, since neither can move alone."""
    first_axis = {
        entry.name: next(iter(entry.offers), entry.axis) for entry in config.settings.classifiers
    }
    found = []
    for index, router in enumerate(config.settings.routers):
        rules = router.config.rules if isinstance(router, PolicyRouter) else ()
        for number, rule in enumerate(rules):
            place: Place = ("routers", index, "config", "rules", number)
            name = f"{router.name}/{rule.name or number + 1}"
            found += [
                Bound(rule, name, leaf, *leaf.bounds[0])
                for leaf in leaves(config.whens[place].condition)
                if rule.enabled and isinstance(leaf, Score) and len(leaf.bounds) == 1
                # A local classifier that names no axis has its model's, which is not known here.
                if (leaf.axis or first_axis[leaf.classifier or ""] or axis) == axis
            ]
    return found
