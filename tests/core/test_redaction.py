import base64
import json
import random

import pytest

from routelab.core.redaction import Redactor, secrets_in_url

URL = "https://me:p%40ss%2Fw0rd@host/v1?sig=signed%2Bvalue"


@pytest.mark.parametrize(
    "spelling",
    ["p%40ss%2Fw0rd", "p@ss/w0rd", r"p@ss\/w0rd", "signed+value", "bWU6cEBzcy93MHJk"],
)
def test_a_urls_secrets_go_however_they_are_spelled(spelling):
    assert Redactor(secrets_in_url(URL))(f"no: {spelling}!") == "no: [redacted]!"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("at postgresql://me:pw@db/lab", "pw"),
        ("at https://me:a@b@db/lab", "a@b"),
        ("GET /v1?api_key=abc&x=1", "abc"),
        ("line\nsk-proj-abcdefgh", "sk-proj-abcdefgh"),
        ('{"token": "0123456789abcdef"}', "0123456789abcdef"),
        ("Bearer abcdefghijklmnopq", "abcdefghijklmnopq"),
    ],
)
def test_unknown_keys_go_by_their_shape_and_json_stays_json(text, secret):
    expected = text.replace(secret, "[redacted]")
    assert Redactor()(text) == expected
    assert json.loads(Redactor()(json.dumps(text))) == expected


def test_ordinary_text_and_images_are_left_alone():
    image = base64.b64encode(random.Random(0).randbytes(3000)).decode()
    for text in (
        "Unknown key max_completion_tokens in task-description at http://host:8080/a@b",
        f"{image}/AIza{'x' * 30}{image}",
    ):
        assert Redactor()(text) == text
