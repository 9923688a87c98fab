import re

import pytest

from routelab.core.errors import DataError
from routelab.core.request import Request


def text(words):
    return {"type": "text", "text": words}


def request(*turns, **fields):
    return Request({"messages": [{"role": role, "content": it} for role, it in turns]} | fields)


def test_the_text_is_the_first_user_turn_that_has_any_untrimmed():
    result = {"type": "tool_result", "content": [text("output")]}
    turns = [
        ("developer", "d"),
        ("assistant", "a"),
        ("tool", "t"),
        ("user", [result]),
        ("user", None),
    ]
    assert request(*turns).text == ""
    assert (
        request(*turns, ("user", [text(" a"), text(""), text("b")]), ("user", "c")).text == " a b"
    )
    assert request(("user", " "), ("user", "c")).verbatim_text == " "


def test_the_system_prompt_in_each_format():
    openai = request(("system", [text("a"), text("b")]), ("developer", "d"), ("system", "c"))
    assert (openai.system, request(system=[text("a"), text("b")]).system) == ("a\nb\n\nc", "a\n\nb")


def test_the_token_estimate_is_a_quarter_of_the_bytes_of_words_and_tool_results():
    call = {"type": "tool_use", "input": {"big": "x" * 99}}
    turns = [("user", "é" * 4), ("assistant", [text("abc"), call]), ("tool", "x" * 99)]
    assert (
        request(*turns, system="12345", tools=[{"name": "x" * 99}]).estimated_tokens
        == (8 + 3 + 5) // 4 + 99 // 4
    )


@pytest.mark.parametrize("kind", ["image_url", "file", "image", "document", "thinking", "tool_use"])
def test_attachments(kind):
    expected = kind not in ("thinking", "tool_use")
    assert request(("user", "a"), ("user", [{"type": kind}])).has_attachment is expected


def test_effort_and_tools():
    bodies = [
        {"reasoning_effort": "low"},
        {"output_config": {"effort": "max"}},
        {"output_config": 1},
    ]
    assert [request(**it).effort for it in bodies] == ["low", "max", None]
    assert [request(tools=it).has_tools for it in ([{}], [], None)] == [True, False, False]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([], 'needs "messages"'),
        ({"messages": "hi"}, 'needs "messages"'),
        ({"messages": [], "model": []}, '"model" must be a string'),
        ({"messages": [], "system": 1}, "system must be a string or a list"),
        ({"messages": [{"content": "hi"}]}, 'messages[0] must be an object with a "role"'),
        ({"messages": [{"role": "user", "content": ["hi"]}]}, "messages[0].content[0] must be"),
        (
            {"messages": [{"role": "user", "content": [text(1)]}]},
            "content[0].text must be a string",
        ),
    ],
)
def test_a_malformed_body_is_named_by_its_place(body, message):
    with pytest.raises(DataError, match=re.escape(message)):
        Request(body).facts()


def test_a_stored_request_reads_as_the_original_and_keeps_only_the_named_headers():
    turns = [
        ("system", "s"),
        ("user", [text("a"), {"type": "image"}]),
        ("assistant", "b"),
        ("user", "c"),
    ]
    sent = Request(
        request(*turns, model="m", tools=[{}], reasoning_effort="low").body,
        {"x-user": "u", "authorization": "key"},
    )
    stored = Request.from_stored(
        sent.text, sent.system, sent.facts(["x-user"]), sent.conversation()
    )
    read = (
        "text",
        "system",
        "messages",
        "model",
        "effort",
        "has_tools",
        "has_attachment",
        "estimated_tokens",
    )
    assert [getattr(stored, it) for it in read] == [getattr(sent, it) for it in read]
    assert stored.headers == {"x-user": "u"}
