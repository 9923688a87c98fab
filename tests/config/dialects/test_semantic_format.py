import re
import subprocess
import sys

import pytest
import yaml

from routelab.config.dialects import translate
from routelab.config.loader import load_config
from routelab.core.errors import ConfigError
from tests.config.dialects.upstream import (
    Upstream,
    decision,
    leaf,
    native,
    node,
    semantic,
    signalling,
)
from tests.support import cli, write_config

KEYWORD = {"type": "keyword", "name": "urgent"}
LOCAL = {"name": "spam", "type": "local", "model_path": "m", "labels": ["HAM", "SPAM"]}


def changed(part, change):
    config = semantic(decision("d", leaf()))
    routing, external = config["routing"], config["global"]["model_catalog"]["external"]
    routing["signals"]["classifiers"].append(dict(LOCAL))
    parts = dict(zip(("llm", "sequence", "local"), routing["signals"]["classifiers"], strict=True))
    parts |= {"judge": external[0], "head": external[1], "endpoint": external[0]["llm_endpoint"]}
    parts |= {"decision": routing["decisions"][0], "routing": routing, "root": config}
    if part == "rules":
        part, change = "decision", {"rules": change}
    parts[part].update(change)
    return config


def nested(depth):
    return node("NOT", nested(depth - 1)) if depth else leaf()


ERRORS = [
    ("local", {"name": " "}, "classifiers[2].name is empty"),
    ("local", {"name": "a "}, "no spaces around it"),
    ("local", {"name": "a:b"}, 'may have no ":"'),
    ("local", {"name": "RISK"}, "case is ignored"),
    ("local", {"type": "locale"}, 'Did you mean "local"'),
    ("local", {"lables": []}, 'Did you mean "labels"'),
    ("llm", {"labels": []}, "labels is empty"),
    ("llm", {"labels": ["RISKY", "RISKY"]}, "has a label twice"),
    ("llm", {"labels": ["RISKY", " A"]}, "labels[1] is"),
    ("llm", {"labels": ["RISKY", "A:B"]}, "labels[1] is"),
    ("llm", {"model": None}, "model is missing"),
    ("llm", {"model": "jugde"}, 'Did you mean "judge"'),
    ("llm", {"instructions": None}, "instructions is missing"),
    ("llm", {"model_path": "m"}, "model_path has no use"),
    ("llm", {"use_cpu": True}, "use_cpu has no use"),
    ("sequence", {"labels": ["code"]}, "needs at least 2"),
    ("sequence", {"instructions": "x"}, "instructions has no use"),
    ("sequence", {"model_path": "m"}, "model_path has no use"),
    ("sequence", {"use_cpu": True}, "use_cpu has no use"),
    ("local", {"model_path": None}, "model_path is missing"),
    ("local", {"labels": ["HAM"]}, "needs at least 2"),
    ("local", {"model": "judge"}, "model has no use"),
    ("local", {"instructions": "x"}, "instructions has no use"),
    ("judge", {"model_role": "guardrail"}, 'must be "classification"'),
    ("judge", {"parser_type": "qwen3guard"}, "must be json or unset"),
    ("judge", {"llm_model_name": None}, "llm_model_name is missing"),
    ("judge", {"llm_endpoint": {}}, 'needs "address" and "port"'),
    ("judge", {"max_response_bytes": -1}, "max_response_bytes must be greater"),
    ("head", {"name": "judge"}, "already taken"),
    ("endpoint", {"port": 0}, "from 1 to 65535"),
    ("endpoint", {"port": 65536}, "from 1 to 65535"),
    ("endpoint", {"protocol": "grpc"}, 'protocol is "grpc"'),
    ("rules", leaf("rsk"), 'Did you mean "risk"'),
    ("rules", leaf(label="risky"), "not a label of risk"),
    ("rules", leaf(label=None), "label is missing"),
    ("rules", leaf() | {"predicate": None}, "predicate is missing"),
    ("rules", leaf() | {"predicate": {}}, "needs at least one of"),
    ("rules", leaf(ge=0.5), 'Did you mean "gte"'),
    ("rules", leaf(gt=0.1, gte=0.2), "two bounds on one side"),
    ("rules", leaf(lt=0.1, lte=0.2), "two bounds on one side"),
    ("rules", leaf(gt=float("inf")), "not a finite number"),
    ("rules", leaf(gt=0.5, lte=0.5), "no number meets"),
    ("rules", leaf("spam", "SPAM", gte=0.4), "a lone gte of 0.5"),
    ("rules", leaf("spam", "SPAM", gt=0.6), "a lone gte of 0.5"),
    ("rules", leaf("spam", "SPAM", gte=0.6, lt=0.9), "a lone gte of 0.5"),
    ("rules", leaf(on_error="fail_request"), 'on_error is "fail_request"'),
    ("rules", KEYWORD | {"on_error": "match"}, "only on a condition of type classifier"),
    ("rules", KEYWORD | {"label": "A"}, "only on a condition of type classifier"),
    ("rules", {"name": "risk"}, 'needs a "type"'),
    ("rules", leaf() | node("AND", leaf()), "is both a condition"),
    ("rules", node("XOR", leaf()), "not an operator"),
    ("rules", node("NOT"), "takes one condition"),
    ("rules", node("NOT", leaf(), leaf()), "takes one condition"),
    ("rules", node("AND", node("AND")), "conditions[0] has no conditions"),
    ("rules", node("AND", node("OR", leaf(), on_unknown="match")), "only at the root"),
    ("rules", node("AND", leaf(), on_unknown="fail"), 'on_unknown is "fail"'),
    ("rules", node("AND", leaf(on_error="match"), on_unknown="match"), "Keep one of them"),
    ("rules", nested(25), "nested more than 24"),
    ("decision", {"rule": {}}, 'Did you mean "rules"'),
    ("decision", {"modelRefs": [{"model": "z"}]}, "not one of providers.models"),
    ("routing", {"decisions": [decision("d", leaf()), decision("d", leaf())]}, "already taken"),
    ("routing", {"strategy": "random"}, 'strategy is "random"'),
    ("routing", {"signals": {"classifiers": "risk"}}, "must be a list of maps"),
    ("root", {"entrypoints": [{"model_names": ["x"], "recipe": "r"}]}, "not a recipe"),
]


@pytest.mark.parametrize(("part", "change", "message"), ERRORS, ids=[it[2] for it in ERRORS])
def test_load_errors(tmp_path, part, change, message):
    with pytest.raises(ConfigError, match=rf"router.yaml:\d+: .*{re.escape(message)}"):
        load_config(write_config(tmp_path, changed(part, change)))


def test_every_mistake_is_shown_at_once_on_its_own_line(tmp_path):
    text = """\
routing:
  signals:
    classifiers:
      - {name: a, type: local, labels: [X, Y]}
  decisions:
    - {name: one, priority: high}
    - name: two
      rules: {type: classifier, name: a, label: Z, predicate: {gte: 0.5}}
"""
    with pytest.raises(ConfigError) as raised:
        load_config(write_config(tmp_path, text))
    assert re.findall(r"router.yaml:(\d+): routing.(\S+)", str(raised.value)) == [
        ("4", "signals.classifiers[0].model_path"),
        ("6", "decisions[0].priority"),
        ("8", "decisions[1].rules.label"),
    ]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("rules", nested(24)),
        ("llm", {"labels": ["RISKY", "1e3", "no", "007"], "disable_rationale": True}),
        ("local", {"name": "merged", "labels": ["A", "B", "C"]}),
        ("sequence", {"name": "tags"}),
        ("judge", {"parser_type": "json"}),
        ("endpoint", {"port": "${PORT}", "address": "::1"}),
    ],
)
def test_unusual_configs_that_load(tmp_path, part, change):
    router = Upstream().router(tmp_path, original := changed(part, change))
    signals = original["routing"]["signals"]["classifiers"]
    offers = [next(iter(it.offers.items())) for it in router.stack.classifiers.values()]
    assert [list(labels) for _, labels in offers] == [it["labels"] for it in signals]
    assert len({axis for axis, _ in offers} - {"tags"}) == 3


@pytest.mark.parametrize(
    ("change", "lack"),
    [
        ({"rules": node("OR", leaf(), KEYWORD)}, 'the keyword signal "urgent"'),
        ({"rules": node("NOT", KEYWORD, on_unknown="fail_request")}, "none is refused"),
        ({"rules": node("OR")}, "never matches"),
        ({"rules": leaf("topic", "code")}, 'the classifier "topic"'),
        ({"plugins": [{"type": "fast_response"}]}, 'the plugin "fast_response"'),
        (
            {"algorithm": {"type": "knn"}, "modelRefs": [{"model": "a"}, {"model": "c"}]},
            'the algorithm "knn"',
        ),
    ],
)
def test_a_decision_is_left_out_whole_and_its_heir_is_named(tmp_path, change, lack):
    config = semantic(decision("top", leaf(), priority=1) | change, decision("low", leaf(), "b"))
    config["routing"]["signals"]["classifiers"][1]["labels"] = ["code", "CODE"]
    router = Upstream(signalling(1, 1)).router(tmp_path, config)
    (said,) = (it for it in router.config.advice if '("top") is left out' in it)
    assert lack in said
    assert 'starting with "low"' in said
    assert router.route("x").model == "b"


def test_models_keep_their_backends_keys_and_prices(tmp_path, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-secret")
    config = semantic(decision("d", leaf()) | {"modelRefs": [{"model": "a"}, {"model": "b"}]})
    azure = {"name": "big", "base_url": "https://big.test/v1", "weight": 9}
    azure |= {"auth_header": "api-key", "api_key": "${THE_KEY}"}
    model = config["providers"]["models"][1]
    model |= {"provider_model_id": "A", "pricing": {"prompt_per_1m": 2}}
    model["backend_refs"].append(azure)
    router = Upstream(signalling(1)).router(tmp_path, config)
    targets = router.route("x").targets
    assert [it.name for it in targets] == ["big/A", "a-host/A", "b-host/b"]
    assert targets[0].provider.headers == {"api-key": "sk-secret"}
    assert targets[1].provider.endpoint == "http://a.test:8000/v1"
    assert targets[0].catalog_row.input_cost_per_mtok == 2
    ran = cli("config", "convert", tmp_path / "router.yaml")
    assert "${THE_KEY}" in ran.out
    assert "sk-secret" not in ran.out + ran.err
    assert "not balanced" in ran.err


def test_a_fragment_routes_and_lists_what_it_lacks(tmp_path):
    config, host = semantic(decision("d", leaf(), "small")), Upstream(signalling(1))
    del config["providers"]
    router = host.router(tmp_path, config)
    assert router.route("x").model == "small"
    host.says = signalling(0)
    assert "names no default model" in router.route("y").error
    assert "names no default model" in router.config.advice[0]
    assert "SEMANTIC_ROUTER_BACKEND_URL" in router.config.advice[1]


def test_anchors_cannot_hang_it(tmp_path):
    lines = ["a0: &a0 {type: keyword, name: k}"]
    lines += [f"a{n}: &a{n} {{conditions: [*a{n - 1}, *a{n - 1}]}}" for n in range(1, 25)]
    bomb = "\n".join([*lines, "routing: {decisions: [{name: d, rules: *a24}]}"])
    long = f"a: &a {'x' * 100_000}\nrouting: {{decisions: [{'{name: *a},' * 100}]}}"
    for text in (bomb, long, "routing: &r {decisions: [*r]}", "global: " + "[" * 9000):
        with pytest.raises(ConfigError, match=r"limit|depth"):
            load_config(write_config(tmp_path, text))


def test_references_cannot_multiply_without_limit(tmp_path):
    config = semantic(decision("d", leaf()) | {"modelRefs": [{"model": "a"}] * 300})
    config["providers"]["models"][1]["backend_refs"] *= 300
    with pytest.raises(ConfigError, match="expands past the limit"):
        load_config(write_config(tmp_path, config))


def test_a_native_config_is_not_taken_for_a_dialect(tmp_path):
    config = native("llm", {"labels": ["a"], "instructions": "signals:\n[routes.x]\n"})
    config["providers"]["decisions"] = config["providers"]["defaults"] = config["providers"]["chat"]
    assert translate(yaml.safe_dump(config), tmp_path / "router.yaml") is None
    assert translate(yaml.safe_dump({"providers": config["providers"]}), tmp_path) is None


def test_a_native_config_loads_no_dialect_and_no_heavy_library(tmp_path):
    path = write_config(tmp_path, native("capability_judge", {}))
    code = "import routelab, sys; routelab.Router.from_config(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert not {"routelab.config.dialects.draft", "jsonschema", "onnxruntime"} & set(loaded)
