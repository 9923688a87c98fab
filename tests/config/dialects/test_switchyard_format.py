import re

import pytest

from routelab.config.loader import load_config
from routelab.core.errors import ConfigError
from tests.config.dialects.upstream import (
    CAPABILITY,
    CUSTOM,
    ESCALATION,
    GROUPED,
    TIERS,
    TOML,
    Upstream,
    chat,
)
from tests.support import cli, write_config


@pytest.fixture
def load(tmp_path):
    return lambda text, name="routes.toml": load_config(write_config(tmp_path, text, name))


def client(*lines):
    return CAPABILITY.replace("[targets]", "\n".join([*lines, "[targets]"]))


ERRORS = [
    (CAPABILITY.replace("version = 1", "version = 2"), "1: schema_version must be"),
    (CAPABILITY.replace("schema_version = 1", ""), "schema_version is missing"),
    ("schema_version = 1\n[routes]", "targets is missing"),
    ("schema_version = 1\n[targets]", "routes is missing"),
    (CAPABILITY + "[extras]", "17: extras is not a known key"),
    (CAPABILITY + "oops", "not valid TOML"),
    (CAPABILITY + "a = = 1\n", "17: not valid TOML"),
    (CAPABILITY.replace("openai_chat", "openai"), 'Did you mean "openai_chat"'),
    (client("max_retries = 11"), "5: llm_clients.c.max_retries must be less"),
    (client("forward_auth = true", 'api_key_env = "K"'), "Keep one of them"),
    (client('api_key_env = "sk-secret"'), "api_key_env must be the name of an environment"),
    (CAPABILITY.replace('"W", llm_client = "c"', '"W", llm_client = "d"'), "7: targets.weak.llm_c"),
    (CAPABILITY.replace('"W"', '" W"'), "targets.weak.id is empty, or has spaces"),
    (CAPABILITY.replace("middle =", '"middle " ='), "has a name that is empty"),
    (CAPABILITY.replace('"smart"', '""'), "routes.r.id is empty"),
    (CAPABILITY.replace('id = "smart"', ""), "routes.r.id is missing"),
    (CAPABILITY + '[routes.s]\nid = "smart"\ntype = "noop"', "which another route has"),
    (CAPABILITY.replace("llm_classifier", "llm_clasifier"), 'Did you mean "llm_classifier"'),
    (CAPABILITY + 'mode = "capabilty"', 'Did you mean "capability"'),
    (CAPABILITY.replace('= "weak"', '= "week"'), '14: routes.r.weak_target is "week"'),
    (TOML + TIERS, "10: routes.r.base_threshold is missing"),
    (CAPABILITY.replace("0.5", "1.1"), "16: routes.r.base_threshold must be less"),
    (CAPABILITY.replace("0.5", '"0.5"'), "base_threshold must be a number"),
    (CAPABILITY + "threshold_step = -0.1", "threshold_step must be greater"),
    (CAPABILITY + "threshold_step = nan", "threshold_step must be a finite"),
    (CAPABILITY + "threshold_step = 0.26", "17: routes.r.threshold_step takes"),
    (CAPABILITY + "unmatched_steps = 3", "unmatched_steps must be less"),
    (CAPABILITY + "recent_turn_window = -1", "recent_turn_window must be greater"),
    (CAPABILITY + "max_output_tokens = 0", "max_output_tokens must be greater"),
    (CAPABILITY + "message_hash_fallback = true", "needs `session_affinity = true`"),
    (CAPABILITY + 'session_affinity = true\nclassify_trigger = "user_turn"', "old form"),
    (CAPABILITY + 'prompt = "{{RESPONSE_SCHEMA}}"', "17: routes.r.prompt holds"),
    (CAPABILITY + 'default_target = "weak"', "default_target is not a known key"),
    (CAPABILITY + "decision = {}", 'base_threshold has no use beside "decision"'),
    (TOML + TIERS + "decision = {}", "not one of [decision_targets]"),
    (CAPABILITY + '[decision_clients.d]\nformat = "system_one"', "d.timeout_ms is missing"),
    (CUSTOM.replace('"weak", "strong"', '"strong"'), "targets needs at least 2"),
    (CUSTOM.replace('"weak", "strong"', '"strong", "strong"'), "twice"),
    (CUSTOM.replace('"W"', '"S"'), "the same model id, twice"),
    (CUSTOM.replace('"weak", "strong"', '"wek", "strong"'), 'Did you mean "weak"'),
    (CUSTOM.replace('target = "strong"', 'target = "middle"'), 'default_target is "middle"'),
    (CUSTOM.replace('"Pick."', '""'), "prompt is empty"),
    (CUSTOM.replace('"/to"', '"to"'), "16: routes.r.policy.selector is"),
    (CUSTOM.replace('"/to"', '""'), "not a JSON Pointer"),
    (CUSTOM.replace("target_selector", "other"), "policy.type is"),
    (CUSTOM.replace('"object"', '"json_schema"'), "already wrapped"),
    (CUSTOM.replace('classifier_target = "judge"', ""), 'needs "classifier_target"'),
    (GROUPED.replace('judge = ["judge"]', ""), "models.judge must list"),
    (GROUPED.replace('any = ["weak", ', "any = ["), 'small has "weak", which is not in models.any'),
    (GROUPED.replace('"big"', '"judge"'), 'default_target is "judge"'),
    (GROUPED.replace('"big"', '"big"\ntargets = ["weak", "strong"]'), 'no use beside "models"'),
    (TOML + TIERS + 'mode = "escalation"', "escalation is missing"),
    (ESCALATION + 'mode = "capability"', "escalation is not a known key"),
    (ESCALATION + 'mode = "escalation"\nbase_threshold = 0.5', "no use in escalation mode"),
    (ESCALATION + 'classify_trigger = "new_session"', "no use in escalation mode"),
    (ESCALATION.replace("{}", "{ confirmations = 0 }"), "confirmations must be greater"),
    (ESCALATION.replace("{}", "{ recent_turn_window = 0 }"), "window must be greater"),
    (ESCALATION.replace("{}", "{ window_message_chars = 49 }"), "or equal to 50"),
    (CAPABILITY + "a = " + "[" * 5000, "nested deeper"),
    (CAPABILITY + "a" + ".a" * 100_000 + " = 1", "nested deeper"),
    (CAPABILITY + "#" * 2**20, "larger than the limit"),
]


@pytest.mark.parametrize(("text", "message"), ERRORS, ids=[it for _, it in ERRORS])
def test_load_errors(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as raised:
        load(text)
    assert "config convert" not in str(raised.value)
    assert "sk-secret" not in str(raised.value)


def test_every_mistake_is_shown_at_once_on_its_own_line(load):
    text = client("max_retries = -1").replace('= "weak"', '= "week"')
    text += (
        "prompt = '''\n[routes.fake]\nthreshold_stp = 1\n'''\nthreshold_stp = 0.1\nfail_open = 1"
    )
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert re.findall(r"routes.toml:(\d+): (\S+)", str(raised.value)) == [
        ("5", "llm_clients.c.max_retries"),
        ("15", "routes.r.weak_target"),
        ("22", "routes.r.threshold_stp"),
        ("23", "routes.r.fail_open"),
    ]
    assert 'Did you mean "threshold_step"?' in str(raised.value)


def test_thresholds_may_reach_one_by_a_rounding_error(load):
    text = TOML + TIERS + "base_threshold = 0.7\nthreshold_step = 0.1500000000000001"
    assert load(text, "any-name.conf").settings.routers[0].config.base_threshold == 0.7


def test_keys_that_switchyard_accepts_and_that_change_no_route_here(load):
    text = f'fallback_client = "c"\n{ESCALATION}message_hash_fallback = false\nbase_threshold = 0.5'
    assert [it.split(": ")[1] for it in load(text).advice] == [
        "fallback_client is not carried over.",
        "routes.r.base_threshold has no use in escalation mode.",
    ]


def test_a_client_becomes_a_provider(load):
    text = client("timeout_ms = 1500", "max_retries = 0", 'extra_headers = { "X-Team" = "1e3" }')
    settings = load(text.replace("openai_chat", "anthropic_messages")).settings
    provider = settings.providers["c"]
    assert (provider.type, provider.endpoint) == ("anthropic", "http://host.test")
    assert (provider.timeout, provider.retry_max, provider.headers) == (1.5, 0, {"X-Team": "1e3"})
    assert settings.classifiers[0].config.timeout == 1.5
    assert load(text + "judge_deadline_ms = 20").settings.classifiers[0].config.timeout == 0.02


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML + 'type = "stage_router"\npicker = "x"', 'routes of type "stage_router"'),
        (TOML + TIERS + 'mode = "direct"', 'the mode "direct"'),
        (GROUPED + 'BIG = ["weak"]', "case is ignored"),
        (CAPABILITY + 'subagents = { type = "random" }', "its subagents table"),
    ],
    ids=range(4),
)
def test_a_route_that_cannot_be_carried_over_is_listed_and_serves_nothing(tmp_path, text, message):
    router = Upstream().router(tmp_path, text.replace('"smart"', '"weak"'), "routes.toml")
    assert "routes.toml:10: routes.r is left out" in router.config.advice[0]
    assert message in router.config.advice[0]
    assert router.route(chat("x", model="weak")).status == 400


def test_auto_defers_to_a_lone_passthrough(tmp_path):
    router = Upstream().router(tmp_path, TOML + 'type = "passthrough"\ntarget = "weak"', "r.toml")
    assert [router.route(chat("x", model=it)).model for it in ("smart", "auto", "")] == ["W"] * 3


def test_convert_keeps_keys_as_variables_and_lists_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-secret")
    text = client('api_key_env = "THE_KEY"', "failure_cooldown_ms = 5") + "context_window = 9"
    ran = cli("config", "convert", write_config(tmp_path, text, "routes.toml"))
    assert "${THE_KEY}" in ran.out
    assert "sk-secret" not in ran.out + ran.err
    listed = re.findall(r"(\S+) is not carried over", ran.err)
    assert listed == ["llm_clients.c.failure_cooldown_ms", "routes.r.context_window"]
    assert load_config(write_config(tmp_path, ran.out)).settings.providers["c"].key == "sk-secret"
