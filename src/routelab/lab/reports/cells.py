"""An executed notebook's prose and outputs as HTML."""

import base64
import re
from collections.abc import Iterator
from html import escape
from typing import Any

from markdown_it import MarkdownIt

from routelab.lab.reports.extension import EMPTY_TYPE, FIGURE_TYPE
from routelab.lab.reports.notebooks import Cell, Section, tags_of
from routelab.lab.results.result import CONCLUSION_TYPE, prose_html

INTERACTIVE = "interactive"
"""The tag of a cell that only makes sense in Jupyter, and that a page leaves out."""

_LEAST_TEXT_PIXELS = 11.1
_PHONE = "screen and (max-width: 719.98px)"
_markdown = MarkdownIt("commonmark", {"html": False}).enable("table")


def section_html(section: Section) -> str:
    """Parts that have only empty figures and tables are named at the end, with the reason."""
    shown, left_out = [], []
    for heading, cells in _parts(section.cells):
        outputs = [output for cell in cells for output in cell.get("outputs", ())]
        reasons = [_data(output).get(EMPTY_TYPE, {}).get("reason") for output in outputs]
        if heading and reasons and all(reasons):
            left_out.append(f"<li>{prose_html(heading)} {prose_html(reasons[0])}</li>")
        else:
            shown += [piece for cell in cells for piece in _cell(cell, section.title)]
    if left_out:
        shown.append(
            f'<div class="muted"><p>Nothing to show for:</p><ul>{"".join(left_out)}</ul></div>'
        )
    return "".join(shown)


def _parts(cells: list[Cell]) -> list[tuple[str, list[Cell]]]:
    """Split the cells at each heading of the second level."""
    parts: list[tuple[str, list[Cell]]] = [("", [])]
    for cell in cells:
        if INTERACTIVE in tags_of(cell):
            continue
        if cell["cell_type"] == "markdown" and (found := re.match("## (.+)", _source(cell))):
            parts.append((found[1], []))
        parts[-1][1].append(cell)
    return parts


def _source(cell: Cell) -> str:
    return "".join(cell["source"])


def _data(output: dict[str, Any]) -> dict[str, Any]:
    return dict(output.get("data", {}))


def _cell(cell: Cell, title: str) -> Iterator[str]:
    if cell["cell_type"] == "markdown":
        prose = _markdown.render(_source(cell).removeprefix(f"# {title}"))
        yield re.sub(r"<(/?)h([1-5])>", lambda tag: f"<{tag[1]}h{int(tag[2]) + 1}>", prose)
    for output in cell.get("outputs", ()):
        style = "output answer" if CONCLUSION_TYPE in _data(output) else "output"
        yield f'<div class="{style}">{_output(output)}</div>\n'


def _output(output: dict[str, Any]) -> str:
    data = _data(output)
    if EMPTY_TYPE in data:
        return f'<p class="muted">{prose_html(data[EMPTY_TYPE]["reason"])}</p>'
    if FIGURE_TYPE in data:
        return chart_html(**data[FIGURE_TYPE])
    if "image/svg+xml" in data:
        return _picture(_svg_address("".join(data["image/svg+xml"])))
    for kind in ("image/png", "image/jpeg", "image/gif"):
        if kind in data:
            return _picture(f"data:{kind};base64,{escape(''.join(data[kind]).strip())}")
    if "text/html" in data:
        return "".join(data["text/html"])
    if "text/markdown" in data:
        return str(_markdown.render("".join(data["text/markdown"])))
    text = "".join(data.get("text/plain", output.get("text", "")))
    return f"<pre>{escape(text)}</pre>"


def _svg_address(svg: str) -> str:
    """A browser runs no script in an SVG that is an image's source, and fetches nothing for it."""
    if "xmlns=" not in svg:  # Jupyter does without it, but an image cannot.
        svg = svg.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode(errors='replace')).decode()}"


def _picture(address: str) -> str:
    return f'<div class="picture"><img alt="Figure" src="{address}"></div>'


def chart_html(description: str, wide: dict[str, Any], narrow: dict[str, Any]) -> str:
    """The style sheet shows neither layout narrower than the width that keeps its text legible."""

    def least_width(layout: dict[str, Any]) -> str:
        return f"{layout['width'] * _LEAST_TEXT_PIXELS / layout['font']:.0f}px"

    def size(layout: dict[str, Any]) -> str:
        return f'width="{layout["width"]:d}" height="{layout["height"]:d}"'

    return (
        f'<div class="chart" style="--wide:{least_width(wide)};--narrow:{least_width(narrow)}">'
        f'<picture><source media="{_PHONE}" {size(narrow)} srcset="{_svg_address(narrow["svg"])}">'
        f'<img alt="{escape(description)}" {size(wide)} src="{_svg_address(wide["svg"])}">'
        "</picture></div>"
    )
