"""Executed notebooks as one HTML page that needs no network and runs no script."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from routelab.lab.reports.notebooks import Cell, Section, tags_of
from routelab.lab.results.result import prose_html

INTERACTIVE = "interactive"
"""The tag of a cell that only makes sense in Jupyter, and that a page leaves out."""

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body{font:16px/1.55 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:62rem;margin:0 auto;padding:1.5rem}
h1{margin-bottom:.1em}h2{margin-top:2.2em;border-top:1px solid #d8dee4;padding-top:1em}
h2 small,h3 small{font-weight:400;color:#59636e}a{color:#0b5cad}p,li{overflow-wrap:anywhere}
.about{color:#59636e;margin-top:0}
.finding{border-left:4px solid #0072b2;background:#f5f8fb;padding:.6em 1em;margin:.8em 0}
.finding h3,.finding p{margin:.2em 0}.finding.alarm{border-color:#d55e00;background:#fdf3ec}
.output{overflow-x:auto;margin:.6em 0}.output ul{color:#59636e;font-size:.9em}
table{border-collapse:collapse;font-size:.88em;font-variant-numeric:tabular-nums;border:0}
th,td{border:0;border-bottom:1px solid #e3e7eb;padding:.3em .7em;text-align:left!important;vertical-align:top}
pre{background:#f6f8fa;padding:.8em;overflow-x:auto;font-size:.85em}img{max-width:100%}
code{background:#818b981f;border-radius:4px;padding:.1em .3em;font-size:.9em}
"""
_markdown = MarkdownIt("commonmark", {"html": False}).enable("table")


def document(title: str, about: str, body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
        f'<h1>{escape(title)}</h1><p class="about">{escape(about)}</p>\n{body}</body></html>\n'
    )


def is_foreign(path: Path) -> bool:
    """Whether there is a file at `path` that `document` did not make."""
    return path.exists() and f'content="{_POLICY}"'.encode() not in path.read_bytes()


def finding(heading_html: str, text: str, alarm: bool = False) -> str:
    style = "finding alarm" if alarm else "finding"
    return f'<div class="{style}"><h3>{heading_html}</h3><p>{prose_html(text)}</p></div>\n'


def image(description: str, base64_png: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{escape(base64_png)}">'


def render(
    title: str, about: str, sections: Sequence[Section], around: tuple[str, str] = ("", "")
) -> str:
    """List the conclusions, then the notebooks. `around` is HTML for either side of the list."""
    parts = [around[0]]
    for number, section in enumerate(sections):
        link = f'<a href="#s{number}">{escape(section.title)}</a>{_axis(section)}'
        parts += [finding(link, first["conclusion"]) for first in section.findings[:1]]
    parts.append(around[1])
    for number, section in enumerate(sections):
        parts.append(f'<h2 id="s{number}">{escape(section.title)}{_axis(section)}</h2>\n')
        for cell in section.cells:
            if INTERACTIVE not in tags_of(cell):
                parts += _cell(cell, section.title)
    return document(title, about, "".join(parts))


def _axis(section: Section) -> str:
    return f" <small>{escape(section.axis)}</small>" if section.axis else ""


def _cell(cell: Cell, title: str) -> Iterator[str]:
    if cell["cell_type"] == "markdown":
        prose = _markdown.render("".join(cell["source"]).removeprefix(f"# {title}"))
        yield re.sub(r"<(/?)h([1-5])>", lambda tag: f"<{tag[1]}h{int(tag[2]) + 1}>", prose)
    for output in cell.get("outputs", ()):
        yield f'<div class="output">{_output(output)}</div>\n'


def _output(output: dict[str, Any]) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        return image("Figure", "".join(data["image/png"]).strip())
    if "text/html" in data:
        return "".join(data["text/html"])
    if "text/markdown" in data:
        return str(_markdown.render("".join(data["text/markdown"])))
    text = "".join(data.get("text/plain", output.get("text", "")))
    return f"<pre>{escape(text)}</pre>"
