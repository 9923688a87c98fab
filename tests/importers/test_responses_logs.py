import pytest

from routelab.core.errors import DataError
from routelab.store.runs import load_items
from tests.support import write_rows


def test_responses_bodies_are_imported_with_the_persons_words(lab, tmp_path):
    def asking(text):
        return {"role": "user", "content": [{"type": "input_text", "text": text}]}

    items = [
        asking("<environment_context>\n<cwd>/srv</cwd>\n</environment_context>"),
        asking("One"),
    ]
    rows = [
        {"model": "m", "instructions": "Be brief.", "input": items},
        {"model": "m", "input": "Two"},
        {"custom_id": "1", "url": "/v1/responses", "body": {"model": "m", "input": "Three"}},
    ]
    lab.import_(write_rows(tmp_path / "log.jsonl", rows))
    with lab.store.read() as connection:
        stored = [item.request for item in load_items(connection, [1, 2, 3])]
    assert [request.text for request in stored] == ["One", "Two", "Three"]
    assert stored[0].system == "Be brief."


@pytest.mark.parametrize(
    "row",
    [
        {"input": "Hi", "label": "chat"},
        {"input": "Hi", "model": "m", "choice": "chat"},
        {"input": "Hi", "model": "m", "output": "Hello"},
    ],
)
def test_a_column_named_input_does_not_make_a_request(lab, row):
    with pytest.raises(DataError, match="seem to be in `input`"):
        lab.import_([row])
