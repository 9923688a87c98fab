import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.lab.importing.arbiter.prompts import decisions_rubrics, llm_rubric
from routelab.lab.importing.arbiter.rationale import read_answer, read_route, unquote
from tests.importers import arbiter_store as go

PHRASES = [
    *(" — input ", ' — input "', '"', "\\", '\\"', "…", "\n", ", ", " (0.50)", "=no", "\\u0041"),
    *('LLM classifier replied "chat"', "LLM classifier failed (", "), fell back to heuristic"),
    'decisions classifier answered domain="x" (0.10)',
    '="none of the options fit"',
]
tricky = st.lists(st.sampled_from(PHRASES) | st.text(max_size=5), max_size=8).map("".join)
inputs = st.none() | tricky


def preview(text):
    return text and go.capped(text, 120)


@given(st.text() | tricky)
def test_unquote_undoes_go_quoting(text):
    assert unquote(go.go_quote(text)) == text


def test_invalid_bytes_become_replacement_characters():
    assert unquote(r'"a\xffb\u00a0\U0001f600\a"') == "a\ufffdb\u00a0😀\a"


@given(tricky, inputs)
def test_a_reply(reply, text):
    assert read_answer(go.with_input(go.replied(reply), text), None) == (reply, (), preview(text))


@given(tricky, inputs)
def test_a_failure_whose_error_holds_anything(error, text):
    assert read_answer(go.with_input(go.failed(error), text), error) == (None, (), preview(text))


@given(
    st.dictionaries(
        st.sampled_from(["domain", "difficulty", "cost_class", "tags"]),
        st.tuples(
            st.none() | st.just("no") | tricky,
            st.integers(1, 100).map(lambda percent: percent / 100),
        ),
        min_size=1,
    ),
    inputs,
)
def test_decisions(parts, text):
    parsed = read_answer(go.with_input(go.answered(parts), text), None)
    assert {axis: (value, confidence) for axis, value, confidence in parsed.parts} == parts
    assert parsed.preview == preview(text)


@given(tricky)
def test_anything_else_is_read_or_refused_with_a_reason(text):
    try:
        read_answer(text, None)
    except ValueError as error:
        assert "rationale" in str(error)
    else:
        assert text.startswith(("LLM classifier ", "decisions classifier "))


def test_a_missing_confidence_is_unknown_and_effort_is_difficulty():
    parsed = read_answer('decisions classifier answered effort="hard" (0.00)', None)
    assert parsed.parts == (("difficulty", "hard", None),)


@pytest.mark.parametrize(
    ("rationale", "route"),
    [
        ('explicit model "m" -> provider "p"', ("literal", "m", None, None)),
        ("session affinity pin", ("pin", None, None, None)),
        ('client requested alias "a" -> p/m', ("alias", None, None, None)),
        ('simple router "s": default provider', ("default", None, None, None)),
        (
            'fallback after provider "p" failed (policy router "r": match all -> alias "a" -> p/x/m)',
            ("rule", None, "p", "x/m"),
        ),
        ("", (None, None, None, None)),
    ],
)
def test_routes(rationale, route):
    assert read_route(rationale) == route


def test_rubrics_are_recovered_from_prompts():
    labels = {"chat": "", "code": "source code.", "none": "anything else."}
    labels["writing"] = "prose: any kind."
    assert llm_rubric(go.TOPIC_PROMPT) == {"kind": "choice", "labels": labels, "escape": "none"}
    listed = go.HARDNESS_PROMPT.replace("How hard?", "Rules:\n\n- be brief\n- be fair")
    assert list(llm_rubric(listed)["labels"]) == ["easy", "hard"]
    spaced = go.HARDNESS_PROMPT.replace("- easy\n", "- easy: short\nand plain\n\n")
    assert llm_rubric(spaced)["labels"] == {"easy": "short\nand plain", "hard": ""}
    first = "Classify the user's message into exactly one of these categories: a, b.\nReply."
    assert list(llm_rubric(first)["labels"]) == ["a", "b"]

    rubrics = decisions_rubrics(go.QUESTIONS_PROMPT)
    assert rubrics["difficulty"] == {"kind": "levels", "labels": {"easy": "", "hard": ""}}
    assert rubrics["cost_class"] == {"kind": "yes_no", "labels": {"premium": ""}}
    assert rubrics["domain"]["escape"] == "other"
