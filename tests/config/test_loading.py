"""YAML as Arbiter reads it, variables, the catalog file, and the limits on a file."""

import pytest

from routelab import Router
from routelab.config import document
from routelab.config.document import parse_document
from routelab.config.loader import load_config
from routelab.core.errors import ConfigError
from tests.routing.ladder import (
    PROVIDERS,
    Models,
    ask,
    build,
    group,
    llm,
    load,
    provider,
    row,
    world,
)
from tests.support import write_config


def value(text):
    return parse_document(text, "f.yaml").value


def test_only_braced_variables_are_filled_and_an_unset_one_stays(monkeypatch):
    monkeypatch.setenv("SET", "a: {b")
    monkeypatch.setenv("EMPTY", "")
    found = value('{a: ${SET}, b: "${EMPTY}", c: ${NOT_SET_HERE}, d: $SET, e: "${SET:-x}"}')
    assert found == {"a": "a: {b", "b": "", "c": "${NOT_SET_HERE}", "d": "$SET", "e": "${SET:-x}"}


def test_a_call_that_needs_an_unset_variable_fails_naming_it():
    providers = PROVIDERS | {"c": provider("c", "c-1", key="${NOT_SET_HERE}")}
    router = build(models := Models("code"), providers=providers, classifiers=[llm()])
    assert "NOT_SET_HERE" in router.route("hi")["verdicts"][0]["rationale"]
    assert not models.calls


def test_bare_words_and_numbers_stay_as_written_where_text_is_expected():
    config = load(
        "classifiers: [{name: k, type: heuristic, config: {detectors: {no: [on, 007, 1.10, true, ~]}}}]"
    )
    assert config.settings.classifiers[0].config.groups == {"no": ["on", "007", "1.10", "true"]}


def test_anchors_and_merge_keys():
    assert value("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}")["b"] == {"p": 1, "q": 3}


@pytest.mark.parametrize(
    ("text", "seconds"), [("300ms", 0.3), ("1h30m", 5400), ("1.5s", 1.5), (0, 0), ("2us", 2e-6)]
)
def test_durations(text, seconds):
    providers = {"a": provider("a", timeout=text, endpoint="https://a.example/v1//")}
    loaded = load(world(providers=providers)).settings.providers["a"]
    assert (loaded.timeout, loaded.endpoint) == (pytest.approx(seconds), "https://a.example/v1")


def bomb(leaf):
    levels = (f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12))
    return "\n".join([f"k0: &k0 {leaf}", *levels])


BROKEN = {
    "is given twice": "a: 1\na: 2",
    "f.yaml:2: not valid YAML": "a: 1\nb: }",
    "not valid YAML": "a: \0",
    "undefined alias": "a: *nowhere",
    "another document": "a: 1\n---\nb: 2",
    "a key must be plain text": "[a]: 1",
    "only maps can be merged": "<<: 1",
    "is past the limit of 64 levels": "[" * 65 + "]" * 65,
    "nesting depth|64 levels": "[" * 200_000,
    "expand past the limit of 64 levels": "a: &a [*a]",
    "50,000 values": bomb("x"),
    "16 MiB": bomb("x" * 100_000),
}


@pytest.mark.parametrize("message", BROKEN)
def test_broken_or_explosive_yaml_is_refused(message):
    with pytest.raises(ConfigError, match=message):
        value(BROKEN[message])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "must be a map"),
        (b"- a", "must be a map"),
        (b"\xff", "not UTF-8"),
        (b"#" * 101, "larger than"),
    ],
)
def test_a_file_that_is_no_config(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(document, "MAX_BYTES", 100)
    if content is not None:
        (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "c.yaml")


def test_the_widest_and_deepest_aliases_load_and_route():
    def names(level):
        return [f"g{level}-{n}" for n in range(20)] if level else ["a", "b"]

    aliases = {
        it: group("random", *names(level - 1)) for level in range(1, 6) for it in names(level)
    }
    router = build(aliases=aliases, classifiers=[llm(model=None, alias="g5-0")])
    assert router.route(ask(model="g5-0")).model in ("big", "b-1")


def with_catalog(folder, rows, inline=(), **more):
    write_config(folder, {"model_catalog": rows} | more, "catalog.yaml")
    return load_config(
        write_config(folder, world(model_catalog=list(inline), model_catalog_file="catalog.yaml"))
    )


def test_an_inline_row_replaces_the_files_whole_and_undeclared_rows_are_dropped(tmp_path):
    rows = [
        row("a/big", 9),
        row("a/big", 9),
        row("a/mid", 2),
        row("a/new", 1),
        row("z/z"),
        row("z/z"),
    ]
    catalog = with_catalog(tmp_path, rows, [row("a/big", input_cost_per_mtok=0)]).catalog
    prices = {key: (it.input_cost_per_mtok, it.output_cost_per_mtok) for key, it in catalog.items()}
    assert prices == {("a", "big"): (0, None), ("a", "mid"): (2, 2)}


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        ([row("a/big")] * 2, {}, "repeats a/big"),
        ([], {"providers": {}}, "providers is not a known key"),
    ],
)
def test_a_mistake_in_the_catalog_file_names_that_file(tmp_path, rows, more, message):
    with pytest.raises(ConfigError, match=rf"catalog\.yaml:\d+: .*{message}"):
        with_catalog(tmp_path, rows, **more)


def test_a_config_shows_no_key():
    config = load(
        world(providers={"a": provider("a", key="sk-secret", headers={"x": "sk-secret"})})
    )
    assert "sk-secret" not in repr(config) + repr(config.settings) + repr(
        Router(config).route("hi")
    )
