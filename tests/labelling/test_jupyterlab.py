"""The widget in JupyterLab, as `routelab lab` starts it, driven through headless Chromium."""

import httpx
import pandas as pd
import pytest

from tests.jupyterlab import (
    TOKEN,
    browsing,
    command,
    expect,
    serving,
    wait_for_kernel,
    write_notebook,
)
from tests.support import write_config

pytestmark = pytest.mark.slow


MARKUP = '<img src=x onerror="window.ran = true"> <b>costs $5</b> and $x^2$ **bold**'
RUBRIC = {"code": "write or fix <i>software</i>", "chat": "small talk", "math": "sums and proofs"}
CELLS = [
    "import routelab\nlab = routelab.Workbench('../store.db')\nlab.label(20, axis='domain')",
    "lab.label(5, axis='intent')",
    "lab.label(5, axis='tags')",
    "lab.label(5, axis='grade', ties=True, labeller='cy')",
]


@pytest.fixture
def project(lab, fill, tmp_path):
    texts = [f"Prompt {number}: {MARKUP}" + "\nand more" * 60 for number in range(160)]
    fill(texts)
    fill(texts, "intent", [f"intent_{number}" for number in range(150)] + ["book_flight"])
    fill(texts, "tags", ["billing", "urgent"])
    fill(texts, "grade", ["0", "1", "2", "3", "a_very_long_name_" * 6, "another long name " * 5])
    votes = [
        (id_, who, grade) for id_ in ("i0", "i1") for who, grade in (("ana", 1), ("<b>ben", 2))
    ]
    lab.import_(pd.DataFrame(votes, columns=["id", "labeller", "label"]), axis="grade")
    provider = {"type": "openai", "endpoint": "http://llm.test/v1", "models": ["m"]}
    llm = {
        "name": "llm",
        "type": "llm",
        "config": {"model": "m", "labels": RUBRIC, "option_order": "declared"},
    }
    config = write_config(tmp_path, {"providers": {"p": provider}, "classifiers": [llm]})
    reply = {"choices": [{"message": {"content": "code"}}]}
    lab.run(
        config, limit=1, transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    )
    write_notebook(tmp_path / "notebooks" / "label.ipynb", CELLS)
    return tmp_path


@pytest.fixture
def address(project):
    with serving(project) as address:
        yield address


@pytest.fixture
def page(address):
    with browsing(address) as browser:
        yield browser.new_page()


class Card:
    """The widget that one cell shows."""

    def __init__(self, page, cell):
        self.page = page
        page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {cell}")
        command(page, "notebook:run-cell")
        self.root = page.locator(".jp-CodeCell").nth(cell).locator(".rl-labeller")
        self.wait()
        self["title"].click()

    def __getitem__(self, part):
        return self.root.locator(f".rl-{part}")

    def wait(self):
        expect(self.root).to_have_attribute("data-ready", "true")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    @property
    def id(self):
        return "i" + self["prompt"].text_content().split(":")[0].removeprefix("Prompt ")


def test_labels_made_in_jupyterlab_survive_a_restart(lab, project, address, page):
    def stored(axis="domain"):
        return lab.labels(axis).set_index("id")["label"].to_dict()

    page.goto(f"{address}/?token={TOKEN}")
    page.locator(".jp-DirListing-item", has_text="label.ipynb").dblclick()
    wait_for_kernel(page)

    card = Card(page, 0)
    assert MARKUP in card["prompt"].text_content()
    assert card["prompt"].evaluate("it => !it.children.length && it.scrollHeight > it.clientHeight")
    assert card["description"].all_text_contents() == list(RUBRIC.values())
    first = card.id
    card.press("1")
    assert stored() == {first: "code"}
    second = card.id
    card.press("2", "ArrowLeft")
    assert (card.id, stored()) == (second, {first: "code"})
    card.press("3", "ArrowRight")
    expected = {first: "code", second: "math"}
    assert stored() == expected
    assert card["count"].text_content() == "3 of 20 · 1 skipped"
    page.screenshot(path=project / "light.png")

    # To JupyterLab these keys mean: add cells, delete one, cut one, and make it Markdown.
    card.press("a", "b", "d", "d", "x", "m")
    assert page.locator(".jp-Cell").count() == page.locator(".jp-CodeCell").count() == len(CELLS)

    expected[card.id] = "chat"
    card.root.evaluate(
        "it => [...'2131'].forEach(key => it.dispatchEvent(new KeyboardEvent('keydown', {key})))"
    )
    card.wait()
    assert stored() == expected

    card.press("/", *"lgal", "Shift+Enter", "ArrowLeft")
    assert card["option-name"].all_text_contents() == list(RUBRIC)

    expected[card.id] = "legal"
    card.press("/", *"legal", "Enter")
    assert "legal" not in stored().values()
    card.press("Shift+Enter")
    expected[card.id] = "legal"
    card.press("4")
    assert stored() == expected

    with lab.store.write() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER full BEFORE INSERT ON labels BEGIN SELECT RAISE(ABORT, 'disk full'); END"
        )
    unsaved = card.id
    card.press("1")
    assert card["error"].text_content().startswith("Not saved.") and card.id == unsaved
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(card.root).to_have_css("background-color", "rgb(33, 33, 33)")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    page.screenshot(path=project / "dark.png")
    with lab.store.write() as connection:
        connection.exec_driver_sql("DROP TRIGGER full")

    many = Card(page, 1)
    assert many["option"].count() == 151
    many.root.screenshot(path=project / "many.png")
    item = many.id
    many.press("/", *"fli boo", "Enter")
    assert stored("intent") == {item: "book_flight"}

    several = Card(page, 2)
    item = several.id
    several.press("1", "2")
    several.root.screenshot(path=project / "several.png")
    several.press("Enter")
    assert stored("tags") == {item: '["billing", "urgent"]'}

    ties = Card(page, 3)
    assert "ana: 1, <b>ben: 2" in ties["votes"].text_content()
    assert ties.root.locator(".rl-option kbd").all_text_contents() == list("0123ab")
    assert ties["option"].evaluate_all(
        "all => all.every(one => one.scrollWidth <= one.clientWidth)"
    )
    ties.press("2")
    assert stored("grade") == {"i0": "2"}
    ties.root.screenshot(path=project / "ties.png")

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(ties["error"]).to_contain_text("Run this cell again")
    ties.root.screenshot(path=project / "restarted.png")
    wait_for_kernel(page)
    card = Card(page, 0)
    assert card["count"].text_content() == "0 of 20 · 5 labelled earlier"
    assert (card.id, stored()) == (unsaved, expected)
    assert not page.evaluate("window.ran")

    # A second view of the same widget is a tab of its own.
    command(page, "notebook:create-output-view", path="notebooks/label.ipynb", index=0)
    mirror = page.locator(".jp-LinkedOutputView .rl-labeller")
    expect(mirror).to_have_attribute("data-ready", "true")
    mirrored = "i" + mirror.locator(".rl-prompt").text_content().split(":")[0].split()[1]
    mirror.locator(".rl-option").first.click()
    expect(mirror.locator(".rl-status")).to_have_text("Saved: code")
    assert (card.id, stored()) == (unsaved, expected | {mirrored: "code"})
    assert mirrored != unsaved and card["undo"].is_disabled()
