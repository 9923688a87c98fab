import copy
from contextlib import suppress

import pytest

from routelab.catalog.abilities import abilities_of
from routelab.core.errors import DataError
from routelab.providers.translate import fit_request, signatures, translate_request
from routelab.providers.translate.signatures import SignatureReader, Signatures
from tests.providers.translate.test_requests import BODIES
from tests.providers.translate.vendors import ASK, PAIRS, damaged

MORE = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}, "top_p": 0.5}


@pytest.mark.parametrize(("source", "target"), PAIRS)
@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-opus-5-5"])
def test_a_damaged_request_is_neither_changed_nor_a_crash(source, target, model):
    body = BODIES[source] | MORE
    before, fitted = copy.deepcopy(body), 0
    for wrong in damaged(body):
        with suppress(DataError):
            sent = translate_request(wrong, source, target, model=model, default_max_tokens=None)
            Signatures().restore("", fit_request(sent, target, abilities_of(model))[0], True)
            fitted += 1
    assert (body, fitted > 100) == (before, True)


def test_a_request_that_fits_shares_its_messages():
    request, notes = fit_request(ASK, "anthropic", abilities_of("claude-opus-5-5"))
    assert (request, notes) == (ASK, [])
    assert request["messages"] is ASK["messages"]


def test_a_well_placed_system_message_stays_one_where_the_model_takes_it():
    body = ASK | {"messages": [*ASK["messages"], {"role": "system", "content": "Hurry."}]}
    assert fit_request(body, "anthropic", abilities_of("claude-opus-5-5")) == (body, [])


def test_a_forced_tool_is_left_to_a_model_that_refuses_to_be_forced():
    choice = {"type": "tool", "name": "f", "disable_parallel_tool_use": True}
    request, _ = fit_request({"tool_choice": choice}, "anthropic", abilities_of("claude-opus-5-5"))
    assert request["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}


def test_a_responses_request_to_a_model_that_does_not_reason():
    body = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    request, _ = fit_request(
        body | {"max_output_tokens": 10**6}, "responses", abilities_of("gpt-4o")
    )
    assert request == {"include": [], "max_output_tokens": 16384}


def signed(signature, **call):
    return call | {"extra_content": {"google": {"thought_signature": signature}}}


def test_a_signature_finds_its_call_in_a_later_piece_or_with_no_id():
    reader, nameless = SignatureReader(), signed("two", index=1, id="", function={"name": "f"})
    for piece in ({"index": 0, "id": "a"}, signed("one", index=0), nameless):
        reader.read([piece])
    assert reader.found == {"a": "one", nameless["id"]: "two"}
    assert nameless["id"]


def test_signatures_are_one_owners_and_the_longest_unused_goes_first(monkeypatch):
    monkeypatch.setattr(signatures, "MAX_CHARS", 3000)
    kept = Signatures()

    def known(owner, call_id):
        body = {"messages": [{"tool_calls": [{"id": call_id}]}]}
        return kept.restore(owner, body, required=False)[0] != body

    kept.keep("me", {"a": "x" * 1000, "b": "x" * 1000})
    assert (known("me", "a"), known("other", "a")) == (True, False)
    kept.keep("me", {"c": "x" * 1000})
    assert [known("me", call_id) for call_id in "abc"] == [True, False, True]
