import json

import pytest

from routelab.config.schema import Provider
from routelab.gateway.rejections import rejection
from routelab.providers.targets import Target
from routelab.providers.transport import Reply

TARGET = Target("p", Provider(type="openai", endpoint="http://p.invalid"), "m", None, {})


def read(status, message, code=None):
    body = {"error": {"message": message, "code": code}}
    return rejection(Reply(status, {}, json.dumps(body).encode()), body, TARGET, same_format=True)


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (400, "prompt is too long: 210000 tokens > 200000 maximum", None),
        (400, "The input token count (2000000) exceeds the maximum number of tokens", None),
        (400, "max_tokens is too large: 32000.", "invalid_value"),
        (400, "max_tokens: 128000 > 64000, which is the maximum allowed", None),
        (400, "Unrecognized request argument supplied: reasoning_effort", None),
        (400, "`temperature` is deprecated for this model.", None),
        (400, "Invalid content type. image_url is only supported by certain models.", None),
        (400, "llama3 does not support tools", None),
        (400, "Words in another language.", "unsupported_value"),
        (404, "model: claude-3-opus-20240229", None),
        (403, "The project has no access.", "model_not_found"),
    ],
)
def test_another_model_may_take_the_request(status, message, code):
    error = read(status, message, code)
    assert (error.unsuitable, error.final, error.transient) == (True, False, False)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "messages: at least one message is required"),
        (400, "`tool_use` ids were found without `tool_result` blocks immediately after"),
        (400, "Invalid schema for function 'f': 'x' is not valid under any of the given schemas."),
        (400, "Your request was rejected by the safety system."),
        (401, "This key is not supported."),
    ],
)
def test_no_other_model_is_asked(status, message):
    assert read(status, message).final


@pytest.mark.parametrize("code", ["content_filter", "content_policy_violation", "invalid_prompt"])
def test_a_prompt_that_a_filter_refused_is_not_sent_elsewhere(code):
    assert read(400, "This model is not allowed to answer.", code).final
