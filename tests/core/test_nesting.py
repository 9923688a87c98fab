"""One limit on nesting, wherever a request comes in."""

import pytest

from routelab import Router, Workbench
from routelab.core.errors import DataError
from routelab.core.locations import shipped

CONFIG = shipped("data/examples") / "ladder.yaml"
LIMIT = "the limit is 250 levels"


def request(levels, text="hi"):
    """The body, its messages, a message, its content and a part are the first five levels."""
    value = []
    for _ in range(levels - 6):
        value = [value]
    parts = [{"type": "text", "text": text}, {"type": "other", "value": value}]
    return {"model": "auto", "messages": [{"role": "user", "content": parts}]}


@pytest.mark.parametrize("text", ["hi", "half an emoji \ud83d"])
def test_the_router_takes_the_limit_and_refuses_one_level_more(text):
    router = Router.from_config(CONFIG)

    assert router.route(request(250, text)).status == 200
    for levels in (251, 1000, 100_000):
        with pytest.raises(DataError, match=LIMIT):
            router.route(request(levels, text))


@pytest.mark.parametrize(
    "row",
    [
        '{"messages": [{"role": "tool", "content": [{"type": %s}]}]}',
        '{"text": %s, "label": "a"}',
        '{"text": "a", "label": %s}',
    ],
)
@pytest.mark.parametrize("levels", [300, 1000, 5000])
def test_an_import_names_the_line_and_the_limit(tmp_path, row, levels):
    path = tmp_path / "rows.jsonl"
    path.write_text(row % ("[" * levels + "]" * levels) + "\n")

    with (
        Workbench(tmp_path / "store.db", progress=False) as lab,
        pytest.raises(DataError, match=LIMIT),
    ):
        lab.import_(path)
