import time

import pytest

from routelab.core.matching import has_word
from routelab.core.preparation import Preparation
from routelab.core.request import Request
from routelab.core.wrapping import DEFAULT_READER, VERBATIM, asks_something, own_request
from tests.core.clients import CLIENTS, claude_code, cline, copilot, tag, user

PROMPT = "What does </task> mean in\n<b>this</b> file?"


@pytest.mark.parametrize("client", CLIENTS)
def test_the_request_is_found_live_and_in_the_store(client):
    request = Request({"messages": client(PROMPT)})
    assert request.text == Preparation().read(request) == PROMPT
    assert Preparation(last_turn=True).read(request) == PROMPT
    for text in (request.text, request.verbatim_text):
        stored = Request.from_stored(text, None, request.facts(), request.conversation())
        assert Preparation().read(stored) == PROMPT
        assert Preparation(reader=VERBATIM).read(stored) == request.verbatim_text != PROMPT


@pytest.mark.parametrize("client", [claude_code, cline, copilot])
def test_the_request_is_found_in_a_turn_whose_blocks_were_joined(client):
    assert own_request(Request({"messages": client(PROMPT)[-1:]}).verbatim_text) == PROMPT


@pytest.mark.parametrize(
    "text",
    [
        f"Why is {tag('system-reminder', 'x')} in my log?",
        f"Explain this:\n{tag('environment_details', 'x')}",
        f"What is it?\n```\n{tag('system-reminder', 'x')}\n```",
        f"{tag('context', 'my essay')}\nSummarise it.",
        f"{tag('context', 'my essay')}\n{tag('task', 'Summarise it.')}",
        f"{tag('task', 'Summarise it.')}\n{tag('document', 'my essay')}",
        f"{tag('instructions', 'Be brief.')}",
        f"{tag('user_info', 'Ann, 34')}\n{tag('rules', 'Be brief.')}\nPlan her week.",
        "<system-reminder> is never closed. Why?",
        "<system-reminders>mine</system-reminder> ",
        "  plain, with spaces around \n",
    ],
)
def test_what_a_person_pasted_stays(text):
    assert DEFAULT_READER.unwrap(text) == text


def test_a_text_that_is_all_wrapping_is_stored_and_shown_but_not_read():
    request = Request.from_text(text := tag("environment_context", "x"))
    assert (request.text, own_request(text), Preparation().read(request)) == (text, text, "")


@pytest.mark.parametrize(
    "text",
    [
        *("hi", "Hello there!", "Good morning 👋", "你好！", "hey, how are you?", "hiii", "👋"),
        *("Hola, ¿cómo estás?", "Bonjour, ça va ?", "Привет, как дела?", "नमस्ते", "你好呀", "Cześć"),
    ],
)
def test_a_greeting_is_read_only_until_something_is_asked(text):
    assert Request({"messages": [user(text)]}).text == text
    assert Request({"messages": [user(text), user("Fix it"), user("Now")]}).text == "Fix it"


@pytest.mark.parametrize(
    "text", ["hi, fix my bug", "history", "hello world in C", "2+2", "test my code", "你好吗的英文"]
)
def test_a_short_request_is_no_greeting(text):
    assert asks_something(text)


@pytest.mark.parametrize(
    "text",
    ["<system-reminder>" * 20_000, "<task>" * 50_000, "a" + "<bash-input></bash-input>" * 8000],
    ids=range(3),
)
def test_a_text_made_to_be_slow_is_not(text):
    started = time.process_time()
    own_request(text)
    assert time.process_time() - started < 1


def test_detectors_see_inside_tool_results_also_once_stored():
    parts = [{"type": "text", "text": "x" * 4000}, {"type": "image", "source": {}}]
    turns = [
        user("look"),
        {"role": "user", "content": [{"type": "tool_result", "content": parts}]},
        {"role": "tool", "content": "y" * 400},
    ]
    live = Request({"messages": turns})
    for request in (live, Request.from_stored("look", None, live.facts(), live.conversation())):
        assert (request.estimated_tokens, request.has_attachment) == (1101, True)
        assert (request.extent.tokens, request.extent.attachment) == (1, False)


@pytest.mark.parametrize(
    ("text", "word", "found"),
    [
        ("improve and approve", "prove", False),
        ("improve it, then prove it", "prove", True),
        ("proven", "prove", False),
        ("éprove", "prove", False),
        ("用python写一个函数", "python", True),
        ("用python写一个函数", "函数", True),
        ("このsqlを直して", "sql", True),
        ("このmysqlを直して", "sql", False),
        ("python으로", "python", True),
        ("in c++17", "c++", True),
        ("abc++", "c++", False),
        ("कमी", "कम", False),
    ],
)
def test_whole_words(text, word, found):
    assert has_word(text, word) is found


@pytest.mark.parametrize(
    "turns",
    [
        [
            "<user_info>\nOS Version: linux\n</user_info>\n\n"
            "<rules>\nThe rules section has a number of possible rules.\n</rules>",
            f"<timestamp>Monday</timestamp>\n{tag('user_query', PROMPT)}",
        ],
        ["<session_context>\nThis is the Gemini CLI. Hello.\n</session_context>", PROMPT],
        ["This is the Qwen Code. We are setting up the context for our chat.\nLinux", PROMPT],
        [f'<explicit_instructions type="a.md">Do.</explicit_instructions>\n{tag("task", PROMPT)}'],
    ],
    ids=["Cursor", "Gemini CLI", "Qwen Code", "Cline's workflow"],
)
def test_an_opening_context_is_passed_over(turns):
    assert Request({"messages": list(map(user, turns))}).text == PROMPT
