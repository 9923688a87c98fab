"""Requests as agents and chat apps send them, under the config that `init` writes."""

import json

import pytest
import yaml

from routelab import Router
from routelab.core.errors import ConfigError
from tests.core.clients import CLIENTS, codex, tag, user
from tests.routing.ladder import EXAMPLES, IMAGE, Models, ask, load

STARTER = yaml.safe_load((EXAMPLES / "starter.yaml").read_text(encoding="utf-8"))
CHEAP, STRONG = (STARTER["aliases"][name]["model"] for name in ("cheap", "strong"))
EASY, HARD = "What time zone is Lisbon in?", "Refactor the payment module."
REPLY = {"role": "assistant", "content": "Yes."}
TEXT_ONLY = [
    {"provider": "main", "model": CHEAP, "input_modalities": ["text"], "max_input_tokens": 9000},
    {"provider": "main", "model": STRONG, "input_modalities": ["text", "image"]},
]


@pytest.fixture(autouse=True)
def _provider(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://main.example/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")


def starter(models=None, **sections):
    return Router(load(STARTER | sections), transport=(models or Models("general")).transport)


def body(*turns, **fields):
    return {"model": "auto", "messages": list(turns)} | fields


def routes(router, *bodies, headers=None):
    decisions = [router.route(one, headers) for one in bodies]
    return [(decision.model, decision.decided_by) for decision in decisions]


@pytest.mark.parametrize("client", CLIENTS)
def test_the_task_decides_and_shared_wrapping_joins_no_sessions(client):
    bodies = [body(*client(EASY)), body(*client(HARD)), body(*client(HARD), REPLY, user("Go on"))]
    assert routes(starter(), *bodies) == [(CHEAP, "default"), (STRONG, "rule"), (STRONG, "pin")]


def test_one_key_restores_arbiters_reading():
    router = starter(models := Models("general"), reading="arbiter")
    envelope = user(tag("environment_context", "x" * 9000))
    bodies = [body(envelope, user(EASY)), body(envelope, user(HARD))]
    assert routes(router, *bodies) == [(CHEAP, "default"), (CHEAP, "pin")]
    assert models.bodies[0]["messages"][-1]["content"].endswith("x" * 8000 + "…")


def test_match_sees_the_wrapping():
    options = {"match": "<environment_context>", "where": ["messages"], "value": "code"}
    classifiers = [{"name": "codex", "type": "heuristic", "config": options}]
    router = starter(classifiers=classifiers, routers=STARTER["routers"][1:], session_affinity={})
    assert router.route(body(*codex(EASY))).signals == {"domain": "code"}


def test_a_config_adds_wrappings():
    wrappings = [
        {"tag": "crm"},
        {"start": "Ticket:", "end": "(end)", "role": "request"},
        {"start": "Trace:", "role": "system_line"},
    ]
    turn = user(tag("crm"), f"Ticket: {EASY} (end)")
    bodies = [body(turn, system=f"Be kind.\nTrace: {id_}") for id_ in "ab"]
    router = starter(models := Models("general"), wrappings=wrappings)
    assert routes(router, *bodies) == [(CHEAP, "default"), (CHEAP, "pin")]
    assert models.bodies[0]["messages"][-1]["content"] == EASY


@pytest.mark.parametrize("row", [{}, {"tag": "a", "end": "b"}, {"start": " "}])
def test_a_wrapping_that_cannot_work_is_refused(row):
    with pytest.raises(ConfigError, match="wrappings"):
        starter(wrappings=[row])


@pytest.mark.parametrize("headers", [None, {"x-session-id": "s"}])
@pytest.mark.parametrize("line", ["x-anthropic-billing-header: cch={}f;", "It is 10:0{} now."])
def test_text_that_changes_on_each_request_does_not_break_a_session(line, headers):
    first = body(user(HARD), system=f"{line.format(1)}\nYou are an agent.")
    reminder = {"role": "system", "content": "The plan has changed."}
    second = body(user(HARD), REPLY, reminder, system=f"{line.format(2)}\nYou are an agent.")
    assert routes(starter(), first, second, headers=headers)[1] == (STRONG, "pin")


@pytest.mark.parametrize("headers", [None, {"x-session-id": "s"}])
@pytest.mark.parametrize("opener", ["hi", tag("environment_context")])
def test_nothing_is_pinned_before_the_person_asks(opener, headers):
    turns = [user(opener), REPLY, user(HARD), REPLY, user("thanks")]
    bodies = [body(*turns[:count], system="You are a helpful assistant.") for count in (1, 3, 5)]
    found = routes(starter(), *bodies, headers=headers)
    assert found == [(CHEAP, "default"), (STRONG, "rule"), (STRONG, "pin")]


def test_a_route_that_a_failed_classifier_caused_is_not_pinned():
    router, request = starter(Models(503, "code")), body(user(EASY))
    assert routes(router, request) == [(CHEAP, "default")]
    assert (router.state.failing_classifiers, router.state.pins.withheld) == ({"domain-llm"}, 1)
    assert routes(router, request, request) == [(STRONG, "rule"), (STRONG, "pin")]
    assert not router.state.failing_classifiers


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "user", "content": [IMAGE]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image"}]}]},
        {"role": "tool", "content": "x" * 40_000},
    ],
)
def test_a_pin_gives_way_when_its_model_cannot_take_the_request(turn):
    later = body(user(EASY), REPLY, turn)
    found = routes(starter(model_catalog=TEXT_ONLY), body(user(EASY)), later, later)
    assert found == [(CHEAP, "default"), (STRONG, "default"), (STRONG, "pin")]


@pytest.mark.parametrize(
    ("text", "system", "kind"),
    [
        (f"### Task:\nSuggest tags.\n<chat_history>\n{HARD}\n</chat_history>", None, "title"),
        ("Generate a title for this conversation:\n" + HARD, None, "title"),
        (HARD, "x-anthropic-billing-header: a\n\nGenerate a concise, sentence-case title", "title"),
        (f"Write a short, 3-5 word title for the following chat:\n{HARD}", None, "title"),
        (HARD, "You name things. Generate a concise title for the conversation.", "title"),
        (f"Summarize the following conversation in 3 sentences.\n{HARD}", None, "summary"),
        (HARD, "You are a helpful AI assistant tasked with summarizing conversations.", "summary"),
    ],
)
def test_a_side_call_is_cheap_unclassified_and_unpinned(text, system, kind):
    router = starter(models := Models())
    decisions = [router.route(ask(text, "auto", system)) for _ in range(2)]
    assert [(one.model, one.signals) for one in decisions] == [(CHEAP, {"request_kind": kind})] * 2
    assert decisions[1].decided_by == "rule" and not models.calls


@pytest.mark.parametrize(
    ("case", "llm_says", "expected"),
    [
        ("envelope-turn", "general", [(CHEAP, "default"), (STRONG, "rule")]),
        ("billing-line", "code", [(STRONG, "rule"), (STRONG, "pin")]),
        ("reminder-keyword", "general", [(CHEAP, "default")]),
        ("buried-question", "code", [(STRONG, "rule")]),
        ("greeting", "general", [(CHEAP, "default"), (STRONG, "rule")]),
        ("image-after-pin", "general", [(CHEAP, "default"), (STRONG, "default")]),
        ("keyword-in-word", "general", [(CHEAP, "default")] * 2),
        ("title-call", "code", [(CHEAP, "rule")]),
    ],
)
def test_reported_cases(shared, case, llm_says, expected):
    files = sorted((shared / "cases/requests" / case).glob("*.json"))
    router = starter(models := Models(llm_says), model_catalog=TEXT_ONLY)
    assert routes(router, *(json.loads(file.read_bytes()) for file in files)) == expected
    assert not any("<" in sent["messages"][-1]["content"] for sent in models.bodies)


@pytest.mark.parametrize(
    "text",
    [
        "### Task:\nWrite a function that parses the <chat_history> tag",
        "Write a function to generate a title for this conversation.",
        "Create a title for the chat component, and refactor it.",
        "Summarize the chat module and refactor it.",
    ],
)
def test_a_task_that_speaks_of_titles_is_no_side_call(text):
    assert routes(starter(), body(user(text))) == [(STRONG, "rule")]


def test_a_side_call_is_recognised_in_a_developer_message():
    prompt = {"role": "developer", "content": "Generate a concise, sentence-case title"}
    assert routes(
        starter(), {"model": "auto", "input": [prompt, {"role": "user", "content": HARD}]}
    ) == [(CHEAP, "rule")]


def test_a_side_call_neither_takes_nor_moves_the_pin_of_its_session():
    title = body(user(f"Generate a title for this conversation:\n{HARD}"))
    bodies = [body(user(HARD)), title, body(user(HARD), REPLY, user("Go on"))]
    found = routes(starter(), *bodies, headers={"x-session-id": "s"})
    assert found == [(STRONG, "rule"), (CHEAP, "rule"), (STRONG, "pin")]


def test_an_agent_is_pinned_however_short_its_task():
    turns, tools = [user("Open a.txt"), REPLY, {"role": "tool", "content": "a"}], [{"name": "Read"}]
    bodies = [body(*turns[:count], tools=tools) for count in (1, 3)]
    assert routes(starter(), *bodies) == [(CHEAP, "default"), (CHEAP, "pin")]
    assert routes(starter(reading="arbiter"), *bodies) == [(CHEAP, "default")] * 2
