"""Which requests to look at. The widget, `lab.items` and the command line all say it this way."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, fields, replace
from datetime import date, datetime, time
from typing import Any, Self

from routelab.core.errors import DataError, suggest
from routelab.core.interface import option
from routelab.core.times import Moment, in_zone
from routelab.core.verdict import Outcome
from routelab.lab.evidence.arguments import window
from routelab.lab.evidence.nights import Night, find_zone
from routelab.store.queries import Window


@dataclass(frozen=True)
class ItemSelection:
    """A request is selected if it meets every condition. `Workbench.items` describes each."""

    axis: str | None = None
    classifier: str | None = None
    label: str | None = None
    verdict: str | None = None
    wrong: bool = False
    confidence: tuple[float, float] | None = None
    outcome: str | None = None
    disagree: bool | tuple[str, ...] = False
    likely_label_errors: bool = False
    search: str | None = None
    ids: tuple[str, ...] | None = None
    session: str | None = None
    topic: str | None = None
    night: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    timezone: str = "UTC"

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Check a user's arguments. Those that are no condition are passed over."""
        names = (field.name for field in fields(cls))
        given = {name: arguments[name] for name in names if arguments.get(name) is not None}
        # Labels such as 0 and 1 arrive as numbers, and a night as a date.
        texts = {"label", "verdict", "session", "topic", "night", "search", "outcome"}
        for name in given.keys() & texts:
            given[name] = str(given[name])
        if "ids" in given:
            given["ids"] = _strings(given["ids"])
        if "confidence" in given:
            given["confidence"] = _confidence_range(given["confidence"])
        if not isinstance(given.get("disagree", False), bool):
            given["disagree"] = _rivals(given["disagree"])
        outcomes = [outcome.value for outcome in Outcome]
        if (outcome := given.get("outcome")) not in (None, *outcomes):
            hint = suggest(given["outcome"], outcomes, "outcomes")
            raise DataError(f'{option("outcome")} is "{outcome}". {hint}')
        return cls(**given)

    def arguments(self) -> dict[str, Any]:
        """The arguments that `of` turns back into this selection."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def as_call(self, method: str) -> str:
        given = (f"{name}={value!r}" for name, value in self.arguments().items())
        return f"lab.{method}({', '.join(given)})"

    @property
    def is_about_verdicts(self) -> bool:
        conditions = (self.classifier, self.verdict, self.confidence, self.outcome)
        return self.wrong or any(condition is not None for condition in conditions)

    @property
    def counts_labels(self) -> bool:
        """Whether this is a figure of `compare`, which leaves some labels out."""
        return self.wrong or (self.label is not None and self.verdict is not None)

    def period(self) -> Window:
        """The window from `since` to `until`."""
        return window(self._in_zone(self.since), self._in_zone(self.until))

    def night_window(self) -> Window:
        if self.night is None:
            return Window()
        return Night.named(self.night, self.timezone, option("night")).window()

    def with_fixed_times(self) -> Self:
        """Turn an age such as "7d" into the time that it means now."""
        since, until = (
            None if micros is None else in_zone(micros, self.timezone).isoformat()
            for micros in astuple(self.period())
        )
        return replace(self, since=since, until=until)

    def _in_zone(self, moment: Moment | None) -> Moment | None:
        """Read a time that names no zone as one in `timezone`."""
        zone = find_zone(self.timezone)
        if isinstance(moment, str) and "-" in moment:
            with suppress(ValueError):
                moment = datetime.fromisoformat(moment)
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=moment.tzinfo or zone)
        return datetime.combine(moment, time(), zone) if isinstance(moment, date) else moment


def _strings(given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(dict.fromkeys(map(str, given if several else [given])))


def _rivals(given: Any) -> tuple[str, ...]:
    if len(names := _strings(given)) < 2:
        raise DataError(
            f"To select a disagreement, name two classifiers or more, not {len(names)}."
        )
    return names


def _confidence_range(given: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, given)
        if 0 <= low < high <= 1:
            return low, high
    raise DataError(
        f"{option('confidence')} is {given!r}. Give a lower and a higher number from 0 to 1, "
        "such as 0.9 and 1."
    )
