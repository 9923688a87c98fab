"""The pages in Chromium: on a phone and a desk, light and dark, and on paper."""

import io
import re

import pytest
from PIL import Image, ImageStat

from routelab import Workbench
from tests.nightly.simulated import World, day
from tests.reports.browser import VIEWS, chromium, dead_links, faults, show
from tests.reports.notebooks import write_notebook
from tests.support import write_config

pytestmark = pytest.mark.slow

NIGHT, BROKEN_NIGHT = f"{day(4)}/report.html", f"{day(3)}/report.html"
OWN_CELLS = [
    """
import matplotlib.pyplot as plt, pandas as pd
from IPython.display import HTML, SVG, Markdown
figure, (left, right) = plt.subplots(1, 2, figsize=(14, 4))
left.loglog([1, 10, 1000], [1, 50, 900], label="a line with a long name"); left.legend(fontsize=6)
right.bar(["knowledge", "reasoning", "writing", "small talk", "code"], range(5));
""",
    "assert figure.get_figwidth() == 14",
    """
import numpy as np
from types import SimpleNamespace
from routelab.lab.compare.figures import plot_confusion
names = [f"a long label name {n}" for n in range(15)]
counts = pd.DataFrame(np.eye(15, 16, dtype=int) * 1200 + 34, names, [*names, "(no answer)"])
plot_confusion(None, SimpleNamespace(name="llm"), counts);
""",
    """
from routelab.lab.discover.figure import draw_map
topics = {"topic": range(1, 25), "name": "billing_refunds_invoices", "requests": 50, "share": 1 / 24}
topics = pd.DataFrame(topics).assign(new=[True] + [False] * 23, escaped=5)
alike = np.corrcoef(np.random.default_rng(0).random((24, 8)))
draw_map(plt.subplots(figsize=(8, 6.5), layout="constrained")[1], topics, alike)
""",
    "pd.DataFrame({f'a rather long heading {n}': [0.5, None] for n in range(14)} | {'id': 'x' * 90})",
    "pd.DataFrame()",
    "print('y' * 300)",
    "HTML('<div><table><tr><td>left open')",
    "Markdown('[A notebook](other.ipynb) and ![a picture](https://example.test/a.png)')",
    """SVG('''<svg xmlns="http://www.w3.org/2000/svg" width="77" height="20" onload="top.ran = 1">
<script>top.ran = 1</script><image href="https://example.test/a.png"/><rect width="77" height="20"/></svg>''')""",
]


@pytest.fixture(scope="module")
def tab():
    with chromium() as opened:
        opened.set_default_timeout(120_000)
        yield opened


@pytest.fixture(scope="module")
def site(tab, tmp_path_factory):
    """Quiet nights in Berlin, one whose job broke, and an outage with a full report."""
    folder = tmp_path_factory.mktemp("site")
    write_notebook(folder / "mine.ipynb", *OWN_CELLS)
    world = World(
        nights=5, classifiers=2, requests=200, change={"failures": 0.5}, changed=range(4, 5)
    )
    steps = {
        3: {"imports": ["absent.csv"]},
        4: {"notebooks": ["compare", "calibration", "audit", "browse", "mine.ipynb"]},
    }
    with Workbench(folder / "store.db", progress=False) as lab:
        world.into(lab, folder)
        for number in range(5):
            keys = {"timezone": "Europe/Berlin", "notebooks": []} | steps.get(number, {})
            ended = lab.nightly(write_config(folder, keys, "nightly.yaml"), day(number))
    assert ended.status == "quality dropped", ended.conclusion()
    return folder / "reports"


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["index.html", NIGHT, BROKEN_NIGHT])
def test_no_text_is_small_faint_or_cut_off_and_every_link_works(tab, site, name, view):
    show(tab, site / name, view)
    assert faults(tab) == []
    assert dead_links(tab) == []
    assert tab.locator("a").count() >= 3


def test_the_measurements_notice_a_shrunken_chart_and_a_wide_table(tab, site):
    show(tab, site / NIGHT, "phone")
    tab.add_style_tag(content=".chart img { min-width: 0; width: 200px } table { width: 900px }")
    found = " ".join(faults(tab))
    assert "chart text of" in found
    assert "DIV.table overflows" in found


@pytest.mark.parametrize("view", ["phone", "desk"])
@pytest.mark.parametrize("name", ["index.html", NIGHT])
def test_the_first_screen_has_the_state_what_to_do_and_numbers_with_trends(tab, site, name, view):
    show(tab, site / name, view)
    for wanted in ("h2:has-text('Quality dropped')", "h2:text('What to do')", ".tile .trend"):
        box = tab.locator(wanted).first.bounding_box()
        assert box["y"] + box["height"] < tab.viewport_size["height"], wanted


@pytest.mark.parametrize(
    ("view", "is_dark"), [("desk", False), ("desk-dark", True), ("print", False)]
)
def test_figures_follow_the_theme_and_paper_is_white(tab, site, view, is_dark):
    show(tab, site / NIGHT, view)
    for part in ("header", ".chart img"):
        picture = Image.open(io.BytesIO(tab.locator(part).first.screenshot())).convert("L")
        assert (ImageStat.Stat(picture).mean[0] < 100) == is_dark


def test_a_page_has_no_nan_backtick_empty_table_or_utc(tab, site):
    for name in ("index.html", NIGHT, BROKEN_NIGHT):
        show(tab, site / name, "desk")
        text = tab.inner_text("body")
        assert (
            re.findall(r".{0,30}(?:\bnan\b|\bNa[NT]\b|\bNone\b(?! of)|<NA>|`|UTC).{0,30}", text)
            == []
        )
        assert "CET" in text
        assert tab.locator("table:not(:has(td))").count() == 0


def test_a_users_svg_is_shown_and_neither_runs_nor_fetches(tab, site):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    show(tab, site / NIGHT, "desk")
    assert tab.locator(".picture img").evaluate("image => image.naturalWidth") == 77
    assert tab.evaluate("window.ran") is None
    assert [address for address in asked if not address.startswith("data:")] == [tab.url]
