import pytest

from routelab.catalog import sources
from routelab.catalog.sources import read_source
from routelab.core.errors import DataError


@pytest.fixture
def litellm(folder):
    return lambda **fields: read_source(folder.prices("m", **fields)).models["acme"]["m"]


@pytest.fixture
def models_dev(folder):
    def read(**fields):
        return read_source(folder.source({"acme": {"models": {"m": fields}}})).models["acme"]["m"]

    return read


def test_litellm_prices_are_scaled_from_per_token_without_binary_noise(litellm):
    assert litellm(
        input_cost_per_token=3.3e-06,
        output_cost_per_token=1.5e-05,
        cache_read_input_token_cost=2.9999999999999997e-07,
        cache_creation_input_token_cost=3.75e-06,
    ) == {
        "input_cost_per_mtok": 3.3,
        "output_cost_per_mtok": 15,
        "cache_read_cost_per_mtok": 0.3,
        "cache_write_cost_per_mtok": 3.75,
    }


def test_models_dev_prices_are_already_per_million(models_dev):
    assert models_dev(cost={"input": 5, "output": 25, "cache_read": 0.5, "cache_write": 6.25}) == {
        "input_cost_per_mtok": 5,
        "output_cost_per_mtok": 25,
        "cache_read_cost_per_mtok": 0.5,
        "cache_write_cost_per_mtok": 6.25,
    }


def test_free_is_zero_and_a_missing_null_or_negative_price_is_unknown(litellm, models_dev):
    assert litellm(input_cost_per_token=0) == {"input_cost_per_mtok": 0}
    assert models_dev(cost={"output": 0}) == {"output_cost_per_mtok": 0}
    assert litellm(input_cost_per_token=None, output_cost_per_token=-1) == {}
    assert litellm() == models_dev() == models_dev(cost={}) == {}


def test_the_flat_list_has_capabilities_but_no_provider_and_no_price(folder):
    entry = {"modalities": {"input": ["text"]}, "cost": {"input": 1}}
    source = read_source(folder.source({"acme/m": entry}))
    assert source.models == {None: {"acme/m": {"input_modalities": ["text"]}}}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"supports_vision": True}, ["text", "image"]),
        ({"supports_image_input": True}, ["text", "image"]),
        ({"supports_vision": True, "supports_image_input": True}, ["text", "image"]),
        ({"supports_pdf_input": True, "supports_vision": False}, ["text", "file"]),
        ({"supports_pdf_input": True, "supports_vision": True}, ["text", "image", "file"]),
        ({"supports_vision": False}, None),
        ({}, None),
    ],
)
def test_litellm_flags_collapse_into_modalities(litellm, flags, expected):
    assert litellm(**flags).get("input_modalities") == expected


def test_models_dev_modalities_are_translated_and_never_empty(models_dev):
    everything = {"input": ["pdf", "audio", "text", "video", "image"]}
    assert models_dev(modalities=everything) == {"input_modalities": ["text", "image", "file"]}
    assert models_dev(modalities={"input": ["audio"]}) == {}


def test_other_flags_go_to_metadata_and_false_is_kept(litellm, models_dev):
    assert litellm(
        supports_function_calling=True,
        supports_reasoning=False,
        supports_prompt_caching=True,
        supports_computer_use=True,
    )["metadata"] == {
        "function_calling": True,
        "reasoning": False,
        "prompt_caching": True,
        "computer_use": True,
    }
    assert models_dev(tool_call=True, reasoning=False, knowledge="2025-01")["metadata"] == {
        "tool_calling": True,
        "reasoning": False,
        "knowledge": "2025-01",
    }


@pytest.mark.parametrize(
    ("written", "expected"), [(8192, 8192), (2e6, 2000000), ("4096", 4096), (1.5, None), (0, None)]
)
def test_token_limits_are_whole_and_positive(litellm, written, expected):
    fields = litellm(max_input_tokens=written, max_output_tokens=written)
    assert fields.get("max_input_tokens") == fields.get("max_output_tokens") == expected


def test_models_dev_input_limit_comes_before_the_context_window(models_dev):
    assert models_dev(limit={"context": 900, "input": 700, "output": 200}) == {
        "max_input_tokens": 700,
        "max_output_tokens": 200,
    }
    assert models_dev(limit={"context": 900, "output": 0}) == {"max_input_tokens": 900}


def test_litellm_gives_only_chat_models_and_their_aliases(folder):
    entries = {
        "sample_spec": {"litellm_provider": "acme", "max_input_tokens": "the window"},
        "latest": {"alias_of": "chat"},
        "chat": {"litellm_provider": "acme", "mode": "chat", "input_cost_per_token": 1e-6},
        "modeless": {"litellm_provider": "acme"},
        "embedder": {"litellm_provider": "acme", "mode": "embedding"},
        "dangling": {"alias_of": "gone"},
        "settings": {"rules": []},
    }
    source = read_source(folder.source(entries))
    priced = {"input_cost_per_mtok": 1}
    assert source.models == {"acme": {"chat": priced, "latest": priced, "modeless": {}}}
    assert source.undecodable == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("input_cost_per_token", "cheap"),
        ("input_cost_per_token", True),
        ("input_cost_per_token", float("nan")),
        ("output_cost_per_token", 10**400),
        ("max_input_tokens", "many"),
        ("supports_vision", "yes"),
        ("mode", 3),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_undecodable_entry_is_named_and_the_rest_are_kept(folder, key, value):
    good = {"litellm_provider": "acme"}
    source = read_source(folder.source({"bad": good | {key: value}, "good": good}))
    assert list(source.models["acme"]) == ["good"]
    [problem] = source.undecodable
    assert f'prices.json: the entry "bad" has a "{key}" that is not' in problem


def test_undecodable_models_dev_entries(folder):
    models = {"a": [], "b": {"cost": 3}, "c": {"knowledge": "\0"}, " ": {}, "\x1b": {}, "good": {}}
    source = read_source(folder.source({"acme": {"models": models}, "other": 7}))
    assert source.models == {"acme": {"good": {}}}
    assert len(source.undecodable) == 6
    assert '"acme/a" is not an object' in source.undecodable[0]


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        ({"litellm_provider": "acme", "modalities": {}}, "litellm"),
        ({"models": {}}, "modelsdev-api"),
        ({"modalities": {}}, "modelsdev-models"),
    ],
)
def test_the_kind_comes_from_the_content_not_the_name(folder, entry, kind):
    assert read_source(folder.source({"odd": 1, "x": entry}, "api.json")).kind == kind


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"cut": {', "prices.json:2: not valid JSON"),
        (b"", "not valid JSON"),
        (b"[1]", "not a price list"),
        (b"{}", "not a price list"),
        (b'{"\xff": 1}', "not UTF-8"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"m": {"price": 1}}', "Cannot tell what kind"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_is_no_price_list_is_refused(tmp_path, content, message):
    (tmp_path / "prices.json").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_source(tmp_path / "prices.json")


def test_a_missing_or_oversized_file_is_refused(folder, monkeypatch):
    with pytest.raises(DataError, match=r"Cannot read .*gone\.json"):
        read_source(folder.path / "gone.json")
    monkeypatch.setattr(sources, "MAX_BYTES", 10)
    with pytest.raises(DataError, match="larger than the limit"):
        read_source(folder.prices("m"))
