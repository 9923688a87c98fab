"""One HTML page that needs no network and runs no script: a summary, contents, then detail."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Literal, NamedTuple

from bs4 import BeautifulSoup

from routelab.lab.reports import tables
from routelab.lab.reports.cells import section_html
from routelab.lab.reports.notebooks import Section
from routelab.lab.results.result import prose_html

Tone = Literal["good", "bad", "warn", "info", "plain"]

_LEAST_ANSWER_CHARS = 40
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Chapter(NamedTuple):
    """A part of a page's detail. `title` and `body` are HTML."""

    anchor: str
    title: str
    body: str
    answer: str = ""
    """What the contents say of it."""


def document(title: str, about: str, body: str) -> str:
    style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8") + tables.STYLE
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head><body>"
        f'<header><h1>{escape(title)}</h1><p class="about">{escape(about)}</p></header>\n'
        f"<main>{body}</main></body></html>\n"
    )


def is_foreign(path: Path) -> bool:
    """Whether there is a file at `path` that `document` did not make."""
    return path.exists() and f'content="{_POLICY}"'.encode() not in path.read_bytes()


def card(heading_html: str, body_html: str, tone: Tone, style: str = "") -> str:
    return f'<div class="card {tone} {style}"><h2>{heading_html}</h2>{body_html}</div>\n'


def paragraph(text: str) -> str:
    return f"<p>{prose_html(text)}</p>"


def chapters_of(sections: Sequence[Section]) -> list[Chapter]:
    chapters = []
    for number, section in enumerate(sections):
        detail = f" <small>{escape(section.detail)}</small>" if section.detail else ""
        title, answer = prose_html(section.title) + detail, section.finding.get("conclusion", "")
        chapters.append(Chapter(f"s{number}", title, section_html(section), answer))
    return chapters


def render(title: str, about: str, opening: str, chapters: Sequence[Chapter]) -> str:
    """`opening` is the HTML of the first screen."""
    entries = "".join(
        f'<li><a href="#{chapter.anchor}">{chapter.title}</a>'
        f"{paragraph(first_sentences(chapter.answer)) if chapter.answer else ''}</li>"
        for chapter in chapters
    )
    contents = f'<nav class="contents" id="contents"><h2>Contents</h2><ol>{entries}</ol></nav>\n'
    detail = "".join(
        f'<section><h2 id="{chapter.anchor}">{chapter.title}</h2>\n{_fit_for_page(chapter.body)}'
        '<p class="up"><a href="#contents">↑ Contents</a></p></section>\n'
        for chapter in chapters
    )
    return document(title, about, opening + (contents + detail if chapters else ""))


def first_sentences(text: str) -> str:
    """Enough to give the answer, which may begin with a bare "Yes."."""
    ends = (end.end() for end in re.finditer(r"\.(?= )", text) if end.end() >= _LEAST_ANSWER_CHARS)
    outside_names = (end for end in ends if text.count("`", 0, end) % 2 == 0)
    return text[: next(outside_names, None)]


def _fit_for_page(html: str) -> str:
    """Close what a notebook's HTML left open, and take out what cannot work in a lone file."""
    soup = BeautifulSoup(html, "html.parser")
    for tag in soup.select("script, meta, base, link, iframe, object, embed"):
        tag.decompose()
    for link in soup.select("a[href]"):
        address = str(link["href"])
        is_here = address.startswith("#") and soup.find(id=address[1:])
        if not (is_here or address.startswith(("http://", "https://", "mailto:"))):
            link.unwrap()
    for image in soup.select('img:not([src^="data:"])'):
        image.replace_with(
            f"[An image that is not in this page: {image.get('alt') or image.get('src')}]"
        )
    tables.make_responsive(soup)
    return str(soup)
