import json
import os

import pytest

from routelab.catalog import rendering
from routelab.catalog.convert import StrictError, convert_catalog
from routelab.config.loader import load_config
from routelab.core.errors import ConfigError, DataError
from tests.support import write_config

ACME = {"litellm_provider": "acme"}


def test_a_row_holds_only_what_is_known(folder):
    folder.prices("m", input_cost_per_token=0, output_cost_per_token=1e-11)
    folder.convert()
    assert folder.written() == [
        {"provider": "p", "model": "m", "input_cost_per_mtok": 0, "output_cost_per_mtok": 0.00001}
    ]


def test_a_provider_gets_only_the_models_under_its_key(folder):
    folder.source({"ours": ACME, "theirs": {"litellm_provider": "other"}})
    folder.convert()
    assert folder.names() == [("p", "ours")]


def test_the_first_source_wins_whole_unless_a_provider_names_another(folder):
    folder.prices("m", name="a.json", input_cost_per_token=1e-6)
    folder.prices("m", "extra", name="b.json", input_cost_per_token=2e-6, max_input_tokens=9)
    providers = {"p": ACME, "q": ACME | {"source": "b.json"}}
    folder.convert(sources=["a.json", "b.json"], providers=providers)
    assert folder.names() == [("p", "m"), ("q", "extra"), ("q", "m")]
    first, _, named = folder.written()
    assert first == {"provider": "p", "model": "m", "input_cost_per_mtok": 1}
    assert named["input_cost_per_mtok"] == 2


def test_a_stated_kind_is_not_sniffed_and_a_flat_source_needs_no_provider_key(folder):
    folder.source({"acme/m": {"limit": {"context": 9}}})
    sources = [{"path": "prices.json", "kind": "modelsdev-models"}]
    folder.convert(sources=sources, providers={"p": None}, strict=True)
    assert folder.written() == [{"provider": "p", "model": "acme/m", "max_input_tokens": 9}]


def test_each_kind_reads_only_its_own_provider_key(folder):
    folder.prices("m")
    folder.source({"acme": {"models": {"n": {}}}}, "api.json")
    providers = {
        "a": {"models_dev_provider": "acme"},
        "b": {"source": "api.json", "litellm_provider": "acme"},
        "c": {"source": "api.json", "models_dev_provider": "acme"},
        "d": {"litellm_provider": "acne"},
    }
    a, b, d = folder.convert(sources=["prices.json", "api.json"], providers=providers).skipped
    assert folder.names() == [("c", "n")]
    assert 'needs "litellm_provider"' in a
    assert 'needs "models_dev_provider"' in b
    assert 'Did you mean "acme"?' in d


def test_sources_can_be_arguments_relative_to_the_working_folder(folder, monkeypatch):
    (folder.path / "downloads").mkdir()
    folder.prices("m", name="downloads/list.json")
    monkeypatch.chdir(folder.path / "downloads")
    convert_catalog(folder.mapping(sources=None), folder.out, sources=["list.json"])
    assert folder.names() == [("p", "m")]


def test_sources_are_given_in_one_place(folder):
    with pytest.raises(ConfigError, match=r"mapping\.yaml:1: sources .* pass none as arguments"):
        convert_catalog(folder.mapping(), folder.out, sources=[folder.prices("m")])


@pytest.mark.parametrize(
    ("entry", "model"),
    [
        ({}, "up/acme/m"),
        ({"key_prefix": "up/"}, "acme/m"),
        ({"namespace": "ns/"}, "ns/up/acme/m"),
        ({"key_prefix": "up/", "namespace": "ns/"}, "ns/acme/m"),
    ],
)
def test_key_prefix_is_stripped_and_then_namespace_is_added(folder, entry, model):
    folder.prices("up/acme/m")
    folder.convert(providers={"p": ACME | entry})
    assert folder.names() == [("p", model)]


def test_a_key_without_the_prefix_is_skipped(folder):
    folder.prices("up/m", "m", "up/")
    result = folder.convert(providers={"p": ACME | {"key_prefix": "up/"}})
    assert folder.names() == [("p", "m")]
    assert result.skipped == ['p: 2 keys without the key_prefix "up/": m and up/']


def test_latency_is_the_models_else_the_providers_else_unknown(folder):
    folder.prices("a", "b", "c")
    result = folder.convert(
        providers={"p": ACME | {"namespace": "ns/", "latency_ms_p50": 900}, "q": ACME},
        latency_ms_p50={"p/a": 1, "p/ns/a": 100, "p/b": 200, "q/b": 0, "q/typo": 5},
    )
    latencies = [row.get("latency_ms_p50") for row in folder.written()]
    assert latencies == [100, 200, 900, None, None, None]
    assert result.notes == ["latency_ms_p50 names no row with q/typo"]


def test_the_order_of_the_inputs_does_not_change_the_file(folder):
    folder.prices("b", "a")
    folder.convert(providers={"q": ACME, "p": ACME})
    before = folder.out.read_bytes()
    assert folder.names() == [("p", "a"), ("p", "b"), ("q", "a"), ("q", "b")]
    folder.prices("a", "b")
    folder.convert(providers={"p": ACME, "q": ACME})
    assert folder.out.read_bytes() == before


def test_a_config_limits_the_providers_but_not_their_models(folder):
    folder.prices("declared", "spare")
    config = folder.config(p=["declared"], unmapped=[])
    result = folder.convert(config, strict=True, providers={"p": ACME, "absent": ACME})
    assert folder.names() == [("p", "declared"), ("p", "spare")]
    assert result.skipped == [
        "absent: the config does not declare this provider",
        "unmapped: the mapping has no entry for this provider",
    ]


def test_the_first_conversion_makes_its_config_loadable(folder):
    folder.prices("a", "b", "spare", input_cost_per_token=1e-6, max_input_tokens=9)
    inline = [{"provider": "p", "model": "b", "output_cost_per_mtok": 7}]
    config = folder.config(inline, p=["a", "b"])
    folder.convert(config)
    catalog = load_config(config).catalog
    assert catalog["p", "a"].input_cost_per_mtok == 1
    assert catalog["p", "a"].output_cost_per_mtok is None
    assert (catalog["p", "b"].output_cost_per_mtok, catalog["p", "b"].max_input_tokens) == (7, None)
    assert load_config(folder.config(p=["spare"])).catalog["p", "spare"].input_cost_per_mtok == 1


def test_names_stay_text(folder):
    names = ["007", "1e3", "null", "no", "a: b #c", '"q" \\', "@x", "模型🙂"]
    folder.prices(*names)
    config = folder.config(p=names)
    folder.convert()
    assert folder.names() == [("p", name) for name in sorted(names)]
    assert {model for _, model in load_config(config).catalog} == set(names)


def test_a_price_list_cannot_read_the_environment(folder, monkeypatch):
    monkeypatch.setenv("CATALOG_SECRET", "hunter2")
    folder.source({"m": {"modalities": {}, "knowledge": "${CATALOG_SECRET}"}})
    folder.convert()
    row = load_config(folder.config(p=["m"])).catalog["p", "m"]
    assert row.metadata == {"knowledge": "${CATALOG_SECRET}"}


def test_coverage_has_three_states_and_matches_exactly(folder):
    folder.prices("model-a", "model-b")
    config = folder.config(p=["model-a", "Model-B", "preset", "mine"], q=["model-a", "mine"])
    result = folder.convert(config, manual=["preset", "p/mine"])
    assert result.coverage.to_dict() == {
        "providers": {
            "p": {"matched": ["model-a"], "manual": ["mine", "preset"], "unexpected": ["Model-B"]},
            "q": {"matched": [], "manual": [], "unexpected": ["mine", "model-a"]},
        },
        "totals": {"declared": 6, "matched": 1, "manual": 2, "unexpected": 3},
    }
    assert str(result.coverage).splitlines() == [
        "p: 1/4 matched (2 manual: mine and preset) (1 unexpected: Model-B)",
        "q: 0/2 matched (2 unexpected: mine and model-a)",
        "total: 6 declared, 1 matched, 2 manual, 3 unexpected",
    ]
    assert result.notes[0].startswith('p: no row is named "Model-B"; the nearest is "model-')
    assert result.notes[1] == "matched, but with an unknown price: p/model-a"


def test_manual_models_pass_strict_and_count_as_matched_once_listed(folder):
    folder.prices("a")
    result = folder.convert(folder.config(p=["a", "b"]), strict=True, manual=["a", "b"])
    assert result.coverage.totals == {"declared": 2, "matched": 1, "manual": 1, "unexpected": 0}


@pytest.mark.parametrize(
    ("entries", "declared", "message"),
    [
        ({"bad": 1}, ["m"], "1 undecodable source entry"),
        ({}, ["m", "gone"], r"1 declared model with no row .*p/gone"),
        ({}, None, "1 skip"),
    ],
)
def test_only_strict_refuses_and_it_keeps_the_old_catalog(folder, entries, declared, message):
    folder.source({"m": ACME} | entries)
    folder.out.write_text("old")
    config = declared and folder.config(p=declared)
    providers = {"p": ACME, "q": {"litellm_provider": "nobody"}}
    with pytest.raises(StrictError, match=message) as refusal:
        folder.convert(config, strict=True, providers=providers)
    assert refusal.value.conversion.out is None
    assert folder.out.read_text() == "old"
    assert folder.convert(config, providers=providers).out == folder.out
    assert folder.names() == [("p", "m")]


def test_an_empty_catalog_never_replaces_the_old_one(folder):
    folder.prices("m", provider="other")
    folder.out.write_text("old")
    with pytest.raises(DataError, match=r'(?s)gives no rows.*no chat models under "acme"'):
        folder.convert()
    assert folder.out.read_text() == "old"


def test_a_failed_write_keeps_the_old_catalog_and_leaves_no_draft(folder, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    folder.prices("m")
    folder.out.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(DataError, match="No space left"):
        folder.convert()
    assert folder.out.read_text() == "old"
    left = {path.name for path in folder.path.iterdir()}
    assert left == {"catalog.yaml", "mapping.yaml", "prices.json"}


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_VALUES"])
def test_a_catalog_too_large_to_load_is_not_written(folder, monkeypatch, limit):
    folder.prices("a", "b")
    monkeypatch.setattr(rendering, limit, 7)
    with pytest.raises(DataError, match="Map fewer providers"):
        folder.convert()
    assert not folder.out.exists()


@pytest.mark.parametrize("name", ["mapping.yaml", "router.yaml", "prices.json"])
def test_an_input_is_never_overwritten(folder, name):
    folder.prices("m")
    mapping, config = folder.mapping(), folder.config(p=["m"])
    before = (folder.path / name).read_bytes()
    with pytest.raises(DataError, match="already one of"):
        convert_catalog(mapping, folder.path / name, config=config)
    assert (folder.path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("providers:\n  p:\n    source: prices.jsn", r':4: providers.p.source .* "prices.json"\?'),
        ("providers:\n  p:\n    name_space: x", r':4: providers.p.name_space .* "namespace"\?'),
        ("providers:\n  p:\n    latency_ms_p50: -1", ":4: providers.p.latency_ms_p50 must be"),
        ("providers: {p: }\nlatency_ms_p50: {p/m: fast}", ":3: latency_ms_p50.p/m must be"),
        ("providers: {p: }\nmanual: preset", ":3: manual must be a list"),
        ("  - {path: a, kind: litelm}\nproviders: {p: }", r':2: sources\[1\].kind .* "litellm"\?'),
        ("  - {kind: litellm}\nproviders: {p: }", r":2: sources\[1\].path is missing"),
        ("providers: {}", ":2: providers is empty"),
        ("", "providers is missing"),
        ("providers: [", "not valid YAML"),
    ],
)
def test_a_mistake_in_the_mapping_has_its_line(folder, text, message):
    first_line = "sources: [prices.json]\n"
    if text.startswith("  - "):
        source, text = text.removeprefix("  - ").split("\n")
        first_line = f"sources: [prices.json,\n  {source}]\n"
    mapping = write_config(folder.path, first_line + text, "mapping.yaml")
    with pytest.raises(ConfigError, match=message):
        convert_catalog(mapping, folder.out)


def test_a_mapping_needs_a_source_and_a_config_needs_providers(folder):
    with pytest.raises(ConfigError, match="sources is missing"):
        folder.convert(sources=[])
    with pytest.raises(ConfigError, match=r"router\.yaml:1: providers is missing"):
        folder.convert(write_config(folder.path, "aliases: {}"))


def test_each_row_is_one_line_that_json_and_yaml_read_alike(folder):
    folder.prices("a", "${B}", input_cost_per_token=1e-12, supports_vision=True)
    folder.convert()
    lines = folder.out.read_text().partition("model_catalog:\n")[2].splitlines()
    assert [json.loads(line.removeprefix("  - ")) for line in lines] == folder.written()
