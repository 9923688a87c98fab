"""Request bodies that hold a client's wrapping."""

from tests.core.clients import tag, user
from tests.support import write_rows


def test_a_labelled_body_is_the_same_request_as_the_body_alone(lab, tmp_path):
    body = {"messages": [user(tag("system-reminder"), "Why does my loop never end?")]}
    lab.import_(write_rows(tmp_path / "log.jsonl", [body]))
    lab.import_(
        write_rows(
            tmp_path / "other.jsonl",
            [{"messages": [user(tag("system-reminder", "other"), "Why does my loop never end?")]}],
        )
    )

    added = lab.import_(write_rows(tmp_path / "labels.jsonl", [body | {"label": "code"}]))

    assert (added.items, added.labels) == (0, 1)
