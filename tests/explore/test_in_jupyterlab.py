"""The explorer in JupyterLab, driven through headless Chromium. It leaves screenshots."""

import json

import pytest

from tests.explore.conftest import traffic
from tests.jupyterlab import (
    TOKEN,
    browsing,
    command,
    expect,
    serving,
    wait_for_kernel,
    write_notebook,
)

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.ran = true"> <b>costs $5</b> and $x^2$ **bold**'
HOSTILE = f"{MARKUP} \x1b[2J \u202ereversed שלום " + "word " * 40_000 + "THE END"
INTENTS = [f"intent_{number}" for number in range(149)] + [f"book_flight {MARKUP}"]
OPEN = "import routelab\nlab = routelab.Workbench('../store.db')\n"
CELLS = [
    OPEN + "lab.explore(axis='domain')",
    "lab.explore(axis='intent', ids=['r5'])",
    "lab.items(axis='domain', ids=['r5', 'r6'])",
]


def text_of(number):
    return HOSTILE if number == 5 else f"<system-reminder>Hidden</system-reminder>Request {number}"


class Explorer:
    """The widget that one cell of the current notebook shows."""

    def __init__(self, page, cell):
        self.page = page
        page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {cell}")
        command(page, "notebook:run-cell")
        self.root = page.locator(".jp-CodeCell").nth(cell).locator(".rl-explorer:not([data-lost])")
        self.wait()

    def __getitem__(self, part):
        return self.root.locator(f".rl-{part}")

    def wait(self):
        expect(self.root).to_have_attribute("data-ready", "true")

    def click(self, target):
        target.click()
        self.wait()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    def cell(self, label, verdict):
        return self.root.locator(f"[title^='label {label}, verdict {verdict}:']")


def open_tab(browser, address, workspace, notebook):
    page = browser.new_page()
    page.goto(f"{address}/lab/workspaces/{workspace}/tree/notebooks/{notebook}?token={TOKEN}")
    wait_for_kernel(page)
    command(page, "application:toggle-left-area")
    return page


def test_from_a_confusion_cell_to_a_correction_that_compare_shows(lab, tmp_path):
    def matrix():
        return lab.compare(axis="domain").confusion("llm")

    def label_of(id_, axis="domain"):
        return lab.items(axis=axis, ids=id_)["label"][0]

    rows = traffic(text=text_of).assign(rationale=MARKUP)
    lab.import_(rows, axis="domain")
    lab.import_(traffic(450, INTENTS, text_of), axis="intent")
    write_notebook(tmp_path / "notebooks" / "first.ipynb", CELLS)
    write_notebook(tmp_path / "notebooks" / "second.ipynb", CELLS[:1])
    before, accuracy = (
        matrix(),
        lab.compare(axis="domain").frame.set_index("classifier")["accuracy"],
    )
    count = before.loc["code", "chat"]

    with serving(tmp_path) as address, browsing(address, 1100) as browser:
        # The second tab has a kernel of its own.
        watcher = Explorer(open_tab(browser, address, "two", "second.ipynb"), 0)
        watcher.click(watcher["tile"].filter(has_text="llm"))
        page = open_tab(browser, address, "one", "first.ipynb")
        view = Explorer(page, 0)
        view.click(view["tile"].filter(has_text="llm"))
        expect(view["tile"].filter(has_text="llm")).to_contain_text(f"{accuracy['llm']:.1%}")
        view.click(view.cell("code", "chat"))
        listed = lab.items(axis="domain", classifier="llm", label="code", verdict="chat")
        assert view["preview"].all_text_contents() == listed["text"].tolist() != []
        assert "Hidden" not in view.root.text_content()
        view.click(view["fold"].locator("summary"))
        expect(view["folded"]).to_contain_text("Hidden")

        view.press("ArrowDown", "3")
        corrected = listed["id"][1]
        assert label_of(corrected) == "math"
        view.press("Control+z")
        assert matrix().equals(before)
        view.press("1")
        change = (matrix() - before).stack()
        assert change[change != 0].to_dict() == {("code", "chat"): -1, ("chat", "chat"): 1}
        for tab in (view, watcher):
            expect(tab.cell("code", "chat")).to_have_text(str(count - 1))
        page.screenshot(path=tmp_path / "light.png")
        watcher.page.close()

        # To JupyterLab these keys mean: add cells, delete one, cut one, and make it Markdown.
        view.press("a", "b", "d", "d", "x", "m")
        assert (
            page.locator(".jp-Cell").count() == page.locator(".jp-CodeCell").count() == len(CELLS)
        )

        view.click(view["night"].first)
        view.press("Control+f", *"the end", "Enter")
        expect(view["matching"]).to_have_text("1 request")
        shown = view["request"].text_content()
        assert shown == HOSTILE.replace("\x1b", "\ufffd").replace("\u202e", "\ufffd")
        expect(view.root.locator("mark")).to_be_in_viewport()
        command(page, "apputils:change-theme", theme="JupyterLab Dark")
        expect(view.root).to_have_css("background-color", "rgb(33, 33, 33)")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        page.screenshot(path=tmp_path / "dark.png")

        many = Explorer(page, 1)
        assert many["option"].count() == len(INTENTS) and many["mistake"].count() > 20
        many.click(many["matching"])
        many.press("/", *"fli boo", "Enter")
        assert label_of("r5", "intent") == INTENTS[-1]
        page.screenshot(path=tmp_path / "many.png")

        command(page, "notebook:run-all-below")
        table = page.locator(".jp-CodeCell").nth(2).locator(".routelab")
        expect(table).to_contain_text("2 requests")
        page.screenshot(path=tmp_path / "table.png")
        assert page.locator(".jp-OutputArea :is(img, mjx-container)").count() == 0
        assert not page.evaluate("window.ran")

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(page.locator(".rl-problem").first).to_contain_text("Run this cell again")
        wait_for_kernel(page)
        view = Explorer(page, 0)
        view.click(view["tile"].filter(has_text="llm"))
        expect(view.cell("code", "chat")).to_have_text(str(count - 1))
        assert label_of(corrected) == "chat"
        saved = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells[0].outputs")
        assert "Request " not in json.dumps(saved)
