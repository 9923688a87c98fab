import copy
import json
import re

import pytest

from routelab import RoutelabError
from tests.routing.ladder import (
    IMAGE,
    ask,
    at,
    build,
    words,
)


def guarded(kind, sections=None, **options):
    return build(
        guardrails={"pre": [{"name": "g", "type": kind, "config": options}]}, **sections or {}
    )


def block(text, **more):
    return {"type": "text", "text": text} | more


@pytest.mark.parametrize(
    ("options", "system", "expected"),
    [
        ({"match": "you are x."}, "  You are X. Be kind.", "   Be kind."),
        ({"match": "be kind"}, "You are X. Be kind.", "You are X. Be kind."),
        ({"match": "all of it", "mode": "exact"}, " All of it\n", ""),
        ({"match": "note:", "mode": "line_prefix"}, "a\nNote: b\nNote: c", "a\n b\n c"),
        (
            {"match": r"\d+", "mode": "regex", "action": "replace", "replacement": "$1"},
            "é 12 34",
            "é $1 $1",
        ),
        (
            {"match": "two", "mode": "regex", "action": "strip_paragraph"},
            "one\n\na two b\n\nthree",
            "one\n\nthree",
        ),
        ({"match": "one", "action": "strip_paragraph"}, "one a\nb\n\nc", "b\n\nc"),
        (
            {"match": "one", "action": "strip_paragraph", "paragraph_boundary": "\n\n"},
            "one a\nb\n\nc",
            "c",
        ),
        ({"match": "c", "mode": "line_exact", "action": "strip_paragraph"}, "a\n\nc", "a"),
    ],
)
def test_a_rewrite_edits_every_match_in_either_format(options, system, expected):
    router, parts = guarded("prompt_rewrite", **options), system.split("\n\n")
    bodies = [
        ask(system=system),
        ask() | {"system": system},
        ask() | {"system": [block(it) for it in parts]},
        {"messages": [{"role": "system", "content": it} for it in parts]},
    ]
    for body in bodies:
        sent = copy.deepcopy(body)
        assert router.route(body).request.system == expected
        assert body == sent


SECRETS = ["é sk-1 日本 sk-22\nsafe\nsk-3", "sk-4", "sk-5 sk-6\n\nlast sk-7\nend"]


@pytest.mark.parametrize("action", ["strip", "replace", "strip_paragraph"])
def test_no_copy_of_a_repeated_secret_is_left(action):
    options = {"match": r"sk-\d+", "mode": "regex", "where": ["all"], "replacement": "[key]"}
    router, whole = guarded("prompt_rewrite", action=action, **options), "\n\n".join(SECRETS)
    expected = {
        "strip": re.sub(r"sk-\d+", "", whole),
        "replace": re.sub(r"sk-\d+", "[key]", whole),
        "strip_paragraph": "safe\n\nend",
    }[action]
    request = router.route(ask(whole, system=whole)).request
    assert (request.system, request.text) == (expected, expected)
    blocks = [block(text) for text in SECRETS]
    request = router.route(ask(blocks) | {"system": blocks}).request
    assert "sk-" not in str(request.body)
    assert request.system.split() == expected.split()


def test_system_blocks_are_matched_as_one_text_and_keep_their_cache_marks():
    body = ask() | {
        "system": [block("Header"), block("Rules. More", cache_control={"type": "ephemeral"})]
    }
    assert guarded("prompt_rewrite", match="Rules.").route(body).request.body is body
    edited = guarded("prompt_rewrite", match="Header\n\nRules. ").route(body).request.body
    assert edited["system"] == [block("More", cache_control={"type": "ephemeral"})]


def test_rewriting_messages_changes_what_is_classified():
    sections = {"classifiers": [words(code=["bug"])]}
    body = ask([block("bug"), IMAGE], system="bug")
    body["messages"].append({"role": "tool", "content": "bug"})
    assert guarded("prompt_rewrite", sections, match="bug").route(body).signals == {
        "domain": "code"
    }
    decision = guarded("prompt_rewrite", sections, match="bug", where=["messages"]).route(body)
    assert decision.signals == {}
    assert [it["content"] for it in decision.request.turns] == ["bug", [IMAGE], ""]


def tool_turns(text):
    """Each place where either format has the text of a tool call or result, with no other match."""
    arguments = {"sk-0": 1, "lines": [{"text": text}]}
    function = {"name": "sk-0", "arguments": json.dumps(arguments)}
    document = {"type": "document", "source": {"type": "text", "data": text}}
    use = {"type": "tool_use", "id": "sk-0", "name": "sk-0", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "sk-0"}
    return [
        {"role": "assistant", "tool_calls": [{"id": "sk-0", "function": function}]},
        {"role": "assistant", "tool_calls": [{"function": {"arguments": '{"cut": "' + text}}]},
        {"role": "assistant", "tool_calls": [{"type": "custom", "custom": {"input": text}}]},
        {"role": "assistant", "function_call": function},
        {"role": "tool", "tool_call_id": "sk-0", "content": text},
        {"role": "tool", "content": [block(text)]},
        {"role": "function", "name": "sk-0", "content": text},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result | {"content": text}]},
        {"role": "user", "content": [result | {"content": [block(text), IMAGE]}]},
        {"role": "user", "content": [result | {"content": [document]}]},
    ]


@pytest.mark.parametrize("where", ["messages", "all"])
def test_a_secret_in_a_tool_call_or_result_is_replaced_or_blocked(where):
    options = {"match": r"\bsk-\d+", "mode": "regex", "where": [where]}
    replacing = guarded("prompt_rewrite", action="replace", replacement='"key"', **options)
    blocking = guarded("prompt_rewrite", action="block", **options)
    for secret, clean in zip(tool_turns("is\nsk-12"), tool_turns('is\n"key"'), strict=True):
        body = {"messages": [{"role": "user", "content": "hi"}, secret]}
        sent = copy.deepcopy(body)
        assert replacing.route(body).request.turns[1] == clean
        assert blocking.route(body).status == 403
        assert blocking.route({"messages": [clean]}).status == 200
        assert body == sent


def test_a_block_refuses_before_any_call_even_for_a_named_model():
    options = {"match": "secret", "action": "block", "where": ["all"]}
    router = guarded("prompt_rewrite", **options)
    decisions = [router.route(it) for it in (ask("secret", "big"), ask(system="secret"), ask())]
    assert [it.status for it in decisions] == [403, 403, 200]
    assert guarded("prompt_rewrite", block_status=451, **options).route("secret").status == 451
    with pytest.raises(RoutelabError, match='blocked by the guardrail "g"'):
        router.classify("secret")


@pytest.mark.parametrize(("override", "expected"), [(False, "Ours.\n\nTheirs."), (True, "Ours.")])
def test_a_system_prompt_is_added_and_a_match_still_sees_the_clients(override, expected):
    title = {
        "name": "t",
        "type": "heuristic",
        "config": {"match": "theirs", "request_kind": "title"},
    }
    router = guarded("system_prompt", {"classifiers": [title]}, prompt="Ours.", override=override)
    for body in (
        ask(system="Theirs."),
        ask() | {"system": "Theirs."},
        ask() | {"system": [block("Theirs.")]},
    ):
        decision = router.route(body)
        assert (decision.request.system, decision.signals) == (expected, {"request_kind": "title"})


def test_an_added_system_prompt_counts_in_the_token_estimate_and_goes_where_the_format_wants_it():
    router = guarded("system_prompt", prompt="x" * 38)
    openai, anthropic = (at(router, 0, ask(), format=it).request for it in ("openai", "anthropic"))
    assert openai.estimated_tokens == anthropic.estimated_tokens == 10
    assert (openai.turns[0]["role"], anthropic.body["system"]) == ("system", "x" * 38)


def test_rate_limits_count_admitted_requests_in_the_last_minute_and_day():
    router = guarded("rate_limit", per_minute=2, per_day=3)
    statuses = [at(router, it, ask()).status for it in (0, 1, 59, 60, 200, 86_400)]
    assert statuses == [200, 200, 429, 200, 429, 200]
    assert guarded("rate_limit").route("hi").status == 200


@pytest.mark.parametrize(
    ("later", "stage", "last"),
    [
        ([("user", "#again please")], "default", " please"),
        ([("user", "#again"), ("user", "more")], "pin", "more"),
        ([("tool", "#again")], "pin", "#again"),
    ],
)
def test_unpin_acts_on_the_words_of_the_last_message_alone(later, stage, last):
    router, body = (
        guarded("unpin", {"session_affinity": {}}, match="#again", strip=True),
        ask("x" * 20),
    )
    router.route(body)
    body["messages"] += [{"role": role, "content": text} for role, text in later]
    decision = router.route(body)
    assert (decision.decided_by, decision.request.turns[-1]["content"]) == (stage, last)


def test_unpin_leaves_its_marker_unless_told_to_strip():
    assert guarded("unpin", match="#again").route("#again").request.text == "#again"
