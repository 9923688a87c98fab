"""Tables that become a card for each row where they would not fit, on a phone or on paper."""

import re

from bs4 import BeautifulSoup, Tag

_WIDTHS = (20, 25, 34, 42, 50, 58, 71, 9999)
"""A table is marked with the first of these, in ems, into which it fits. A4 has 58, a phone 25."""
_EMS_A_CHARACTER, _PADDING = 0.59, 1
_EMS_IN_A_CARD = 0.55
"""A least width for each character, so that the cards of one table line up."""
_NUMBER = re.compile(r"[-<$]*[\d,.]+(%| ms)?|–")
_SHORT_CHARS = 23
"""A longer cell may wrap."""

_AS_CARDS = """
@container (width < {width}em) {{
  {table}, {table} tbody {{ display: block; }}
  {table} thead {{ display: none; }}
  {table} tr {{
    display: flex; flex-wrap: wrap; gap: 6px 12px;
    margin: 6px 0; padding: 8px 12px; border-radius: 8px; background: var(--card);
  }}
  .table {table} tr > * {{
    flex: none; min-width: var(--width); max-width: 100%; padding: 0; border: 0;
    text-align: left !important; white-space: normal;
  }}
  {table} tr > ::before {{
    content: attr(data-label); display: block; color: var(--muted); font-size: 12px; font-weight: 400;
  }}
  {table} tr > :first-child {{ font-weight: 600; }}
}}"""
STYLE = "".join(_AS_CARDS.format(width=width, table=f".fits-{width}") for width in _WIDTHS)


def make_responsive(soup: BeautifulSoup) -> None:
    for table in soup.select("table"):
        rows = _grid(table.select(":scope > tbody > tr, :scope > tr"))
        headings = [
            " ".join(dict.fromkeys(filter(None, (cell.get_text().strip() for cell in column))))
            for column in zip(*_grid(table.select(":scope > thead > tr")), strict=False)
        ]
        needed = 0.0
        for number, column in enumerate(zip(*rows, strict=False)):
            needed += _mark_column(column, headings[number] if number < len(headings) else "")
        fits = next((width for width in _WIDTHS if needed <= width), _WIDTHS[-1])
        table["class"] = f"fits-{fits}"
        table.wrap(soup.new_tag("div", attrs={"class": "table"}))
        for last in _grid(table.select(":scope > thead > tr"))[-1:]:
            for heading, cell in zip(last, rows[0] if rows else (), strict=False):
                if "figure" in str(cell.get("class")):
                    heading["class"] = "figure"


def _grid(rows: list[Tag]) -> list[list[Tag]]:
    """List each row's cells, with one that spans several columns once for each."""
    return [
        [cell for cell in row.select(":scope > th, :scope > td") for _ in range(_span(cell))]
        for row in rows
    ]


def _span(cell: Tag) -> int:
    written = str(cell.get("colspan", ""))
    return min(int(written), 100) if written.isdecimal() else 1


def _mark_column(cells: tuple[Tag, ...], heading: str) -> float:
    """Give each cell its heading and its kind, and return the ems that the column needs."""
    texts = [cell.get_text().strip() for cell in cells]
    longest = max(map(len, texts))
    kinds = ["long" if longest > _SHORT_CHARS else "short"]
    if all(map(_NUMBER.fullmatch, texts)):
        kinds.append("figure")
    in_card = min(longest, _SHORT_CHARS) * _EMS_IN_A_CARD
    for cell in cells:
        cell["data-label"], cell["class"] = heading, " ".join(kinds)
        cell["style"] = f"--width:{in_card:.1f}em;{cell.get('style', '')}"
    chars = max([min(longest, _SHORT_CHARS), *map(len, heading.split())])
    return chars * _EMS_A_CHARACTER + _PADDING
