from typing import get_args

import pytest
from anthropic.types import Model
from openai.types import ChatModel

from routelab.catalog.abilities import Abilities, abilities_of
from routelab.config.schema import CatalogRow

CURRENT = [
    *get_args(get_args(Model)[0]),
    *(name for name in get_args(ChatModel) if name.startswith(("gpt-5", "gpt-6"))),
]


def test_every_current_model_in_the_vendors_sdks_is_described():
    assert len(CURRENT) > 40
    assert [name for name in CURRENT if not abilities_of(name).max_output_tokens] == []


@pytest.mark.parametrize("name", ["llama3.2", "gpt-oss-120b", "solo1", "my-gpt-5-clone", ""])
def test_nothing_is_assumed_of_an_unknown_model(name):
    assert abilities_of(name) == Abilities()


@pytest.mark.parametrize(
    ("hosted", "plain"),
    [
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("anthropic/claude-sonnet-4.6", "claude-sonnet-4-6"),
        ("claude-sonnet-4-20250514", "claude-sonnet-4-5"),
        ("ft:gpt-4o-mini:acme::a1", "gpt-4o-mini"),
    ],
)
def test_a_hosts_name_for_a_model_finds_its_family(hosted, plain):
    assert abilities_of(hosted) == abilities_of(plain) != Abilities()


@pytest.mark.parametrize(
    ("model", "wanted", "sent"),
    [
        ("gpt-4o-mini", "high", None),
        ("claude-haiku-4-5", "low", None),
        ("claude-opus-4-5", "max", "high"),
        ("claude-opus-4-6", "xhigh", "high"),
        ("gpt-6-astra", "none", "low"),
        ("gpt-6-luna", "minimal", "low"),
        ("gpt-5", "none", "minimal"),
        ("llama3.2", "max", "max"),
    ],
)
def test_the_nearest_effort(model, wanted, sent):
    assert abilities_of(model).nearest_effort(wanted) == sent


def test_a_catalog_row_overrides_the_family():
    row = CatalogRow(
        provider="p",
        model="gpt-5.5",
        max_output_tokens=1000,
        input_modalities=["text"],
        metadata={"reasoning": False},
        abilities={"tools_need_responses": False, "thinking": ["enabled"]},
    )
    found = abilities_of(row.model, row)
    assert (found.max_output_tokens, found.images, found.efforts) == (1000, False, ())
    assert (found.tools_need_responses, found.thinking) == (False, ("enabled",))
    assert found.limit_field == "max_completion_tokens"
