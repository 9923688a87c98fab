"""The first screen of a report: the recommendation, and the few numbers that carry it."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import islice
from typing import Any

from routelab.core import wording as say
from routelab.lab.reports import page
from routelab.lab.reports.notebooks import Section
from routelab.lab.reports.state import headline_tiles, state_card
from routelab.lab.reports.tiles import Tile, change_from, tiles_html
from routelab.lab.results.result import prose_html

RECOMMEND = "recommend"
_MOST_TILES = 4
_BEFORE_AND_AFTER: dict[str, tuple[str, Callable[[float], str]]] = {
    "accuracy": ("Accuracy", say.percent),
    "cost_usd_per_1000": ("Cost per 1,000 requests", say.dollars),
    "classifier_calls_per_1000": ("Classifier calls per 1,000", "{:,.0f}".format),
    "classifier_latency_ms": ("Median time to classify", say.duration),
    "route_accuracy": ("Right route", say.percent),
}


def recommendations(sections: Sequence[Section]) -> str:
    return "".join(
        _answer_card("Recommendation", number, section)
        for number, section in enumerate(sections)
        if section.name == RECOMMEND and _has_answer(section)
    )


def _has_answer(section: Section) -> bool:
    """A `recommend` that had no config to work on has only a sentence, which should not lead."""
    if section.name == RECOMMEND:
        return bool(section.finding.keys() - {"conclusion"})
    return bool(section.finding)


def report_opening(sections: Sequence[Section]) -> str:
    """Without a recommendation, the first notebook's answer leads."""
    answered = [
        (number, section) for number, section in enumerate(sections) if _has_answer(section)
    ]
    if not answered:
        return ""
    number, first = answered[0]
    lead = recommendations(sections)
    if not lead and first.name != "watch":
        lead = _answer_card(first.title, number, first)
    tiles = (tile for _, section in answered for tile in _tiles(section.name, section.finding))
    return lead + tiles_html(islice(tiles, _MOST_TILES)) + "".join(_latest_nights(sections))


def _latest_nights(sections: Sequence[Section]) -> Iterator[str]:
    for number, section in enumerate(sections):
        if section.name == "watch" and "headlines" in (night := section.finding):
            when = f" <small>{escape(night['night'])}</small>"
            link = f'<p><a href="#s{number}">What happened that night</a></p>'
            yield state_card(night | {"status": night["state"]}, when, link) + headline_tiles(night)


def _answer_card(heading: str, number: int, section: Section) -> str:
    label = "The change, and the evidence" if section.finding.get("change") else "The evidence"
    detail = f" <small>{prose_html(section.detail)}</small>" if section.detail else ""
    body = f'{page.paragraph(section.finding["conclusion"])}<p><a href="#s{number}">{label}</a></p>'
    return page.card(prose_html(heading) + detail, body, "info")


def _tiles(name: str, finding: dict[str, Any]) -> Iterator[Tile]:
    """A user may have edited the notebook, so no key is taken for granted."""
    if name == RECOMMEND and finding.get("before") and finding.get("after"):
        yield from _before_and_after_tiles(finding)
    elif name == "compare" and {"classifiers", "items", "labels"} <= finding.keys():
        axis = say.name(finding["axis"])
        yield Tile("Requests", f"{finding['items']:,}", f"{finding['labels']:,} labelled on {axis}")
        for row in [row for row in finding["classifiers"] if row["n"]][:2]:
            interval = f"{say.points(row['accuracy_low'])} to {say.percent(row['accuracy_high'])}"
            subject = f"{say.name(row['classifier'])}, on {say.count(row['n'], 'label')}"
            yield Tile("Accuracy", say.percent(row["accuracy"]), subject, interval)
    elif name == "train" and finding.get("coverage") is not None:
        promise = "certified" if finding["certified"] else "not certified"
        subject = f"by a local model for {say.name(finding['axis'])}"
        yield Tile("Answered locally", say.percent(finding["coverage"]), subject, promise)


def _before_and_after_tiles(finding: dict[str, Any]) -> Iterator[Tile]:
    has_change = bool(finding.get("change"))
    subject = "with the change" if has_change else "with today's config"
    for key, (title, write) in _BEFORE_AND_AFTER.items():
        before, after = finding["before"].get(key), finding["after"].get(key)
        if after is None:
            continue
        if key == "accuracy" and (by_axis := finding.get("bill", {}).get("accuracy")):
            yield _accuracy_tile(by_axis, subject, has_change)
        else:
            change = change_from(before, after, write) if has_change else ""
            labels = finding["after"].get("n_labels") if key.endswith("accuracy") else None
            basis = f", on {say.count(labels, 'label')}" if labels else ""
            yield Tile(title, write(after), subject + basis, change)


def _accuracy_tile(by_axis: dict[str, dict[str, Any]], subject: str, has_change: bool) -> Tile:
    """Show the axis that the change moves most, which is the one that the recommendation is about."""
    axis = max(by_axis, key=lambda name: abs(by_axis[name]["gain"] or 0))
    row = by_axis[axis]
    change = change_from(row["before"], row["after"], say.percent) if has_change else ""
    basis = f"{subject}, on {say.count(row['n'], 'label')} of {say.name(axis)}"
    return Tile("Accuracy", say.percent(row["after"]), basis, change)
