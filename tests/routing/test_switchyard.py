"""Switchyard's routes, loaded from its own format."""

import json
import re
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from routelab.routing.router import Router
from tests.config.dialects.upstream import (
    CAPABILITY,
    CUSTOM,
    CUSTOM_KEYS,
    ESCALATION,
    GROUPED,
    LISTED,
    RULE_FOR,
    TIERS,
    TOML,
    Upstream,
    assistant,
    chat,
    forecast,
    tool_call,
    tool_result,
)
from tests.support import cli, write_config

SESSION = {"x-switchyard-session-id": "s"}
SUBAGENT = SESSION | {"x-switchyard-is-subagent": "true"}
STICKY = CAPABILITY + "session_affinity = true\n"
YES, NO = (json.dumps({"escalate": it, "reason": "r"}) for it in (True, False))


@pytest.fixture
def start(tmp_path):
    def start(text, says=None):
        host = Upstream(says)
        return host.router(tmp_path, text, "routes.toml"), host

    return start


def chain(made):
    return "".join(it.model for it in made.targets)


@pytest.mark.parametrize(
    ("boundary", "threshold"),
    [("supported", 0.4), ("uncertain", 0.5), ("unmatched", 0.5), ("unsupported", 0.6)],
)
def test_each_boundary_has_its_threshold_and_reaching_it_goes_weak(start, boundary, threshold):
    router, host = start(TOML + TIERS + "base_threshold = 0.4\nthreshold_step = 0.1")
    for p_solve, models in ((threshold, "WS"), (threshold - 1e-9, "SW")):
        host.says = forecast(p_solve, boundary)
        assert chain(router.route(chat(str(p_solve), model="smart"))) == models


@pytest.mark.parametrize(("steps", "model"), [(0, "W"), (2, "S")])
def test_unmatched_steps(start, steps, model):
    text = f"{CAPABILITY}threshold_step = 0.2\nunmatched_steps = {steps}"
    assert start(text, forecast(0.6 + steps / 10, "unmatched"))[0].route("x").model == model


@pytest.mark.parametrize("says", [500, "", forecast(1, primary_rule="none")])
def test_a_failed_judge_means_strong_even_at_a_threshold_of_zero(start, says):
    assert start(TOML + TIERS + "base_threshold = 0", says)[0].route("x").model == "S"


@pytest.mark.parametrize(("says", "status"), [(500, 502), ("not a verdict", 200)])
def test_fail_open_false_refuses_only_when_the_judge_is_not_reached(start, says, status):
    assert start(CAPABILITY + "fail_open = false", says)[0].route("x").status == status


def test_a_client_names_the_route_or_defers(start):
    router, _ = start(CAPABILITY, forecast(1))
    models = [router.route(chat("x", model=it)).model for it in ("smart", "auto", "", "r")]
    assert models == ["W", "W", "W", None]


def test_each_route_has_its_own_judge_and_sessions(start):
    second = f'[routes.two]\nid = "weak"\n{TIERS}base_threshold = 0.9\nsession_affinity = true\n'
    plain = '[routes.plain]\nid = "M"\ntype = "passthrough"\ntarget = "strong"\n'
    router, host = start(STICKY + second + plain, forecast(0.7))
    names = ("smart", "weak", "M", "smart", "weak")
    assert [router.route(chat("x", model=it), SESSION).model for it in names] == list("WSSWS")
    assert len(host.requests) == 2


def test_extra_body_reaches_the_judge_and_the_route_but_never_wins(start):
    extra = "extra_body = { kwargs = { think = false }, max_completion_tokens = 1 } }"
    text = re.sub(r'("[JW]", llm_client = "c") }', rf"\1, {extra}", CAPABILITY)
    router, host = start(text, forecast(1))
    assert router.route("x").targets[0].extra_body["kwargs"] == {"think": False}
    assert host.bodies[0]["kwargs"] == {"think": False}
    assert host.bodies[0]["max_completion_tokens"] == 4096


def test_a_prompt_is_sent_as_written(start, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    router, host = start(CAPABILITY + 'prompt = "Mind ${SECRET}\\n and 1e3 "', forecast(1))
    router.route("x" * 20_000)
    assert host.bodies[0]["messages"][0]["content"] == "Mind ${SECRET}\n and 1e3 "
    assert host.shown == [("user", "x" * 20_000)]


def asked_again(router, host, first, second, opening="task"):
    """Whether a later request is judged afresh, after a first that went strong on a failure."""
    host.says = 500
    assert router.route(chat("task"), first).model == "S"
    host.says = forecast(1)
    return router.route(chat(opening, assistant("a"), "more"), second).model == "W"


@pytest.mark.parametrize(
    ("first", "second", "judged"),
    [
        (SESSION, SESSION, False),
        (SESSION, {"x-switchyard-session-id": "t"}, True),
        ({}, {}, True),
        ({"x-switchyard-session-id": ""}, {"x-switchyard-session-id": ""}, True),
        (SESSION, {"x-claude-code-session-id": "s", "x-session-id": "t"}, False),
        (SESSION, {"x-nemo-relay-session-id": "s"}, False),
        (SESSION, {"x-codex-turn-metadata": '{"session_id": "s"}', "session-id": "t"}, False),
        (SESSION, {"session-id": "s"}, False),
        (SESSION, SUBAGENT | {"x-switchyard-agent-id": "1"}, True),
        (SUBAGENT, SUBAGENT, True),
        (*[SUBAGENT | {"x-switchyard-agent-id": "1"}] * 2, False),
    ],
)
def test_affinity_keeps_the_first_target_even_a_fallback(start, first, second, judged):
    assert asked_again(*start(STICKY), first, second) == judged


def test_without_affinity_every_request_is_judged(start):
    assert asked_again(*start(CAPABILITY), SESSION, SESSION)


def test_the_message_hash_serves_only_where_there_is_no_session(start):
    text, subagent = STICKY + "message_hash_fallback = true", {"x-switchyard-is-subagent": "true"}
    assert not asked_again(*start(text), {}, {})
    assert asked_again(*start(text), {}, {}, opening="another task")
    assert asked_again(*start(text), {}, SESSION)
    assert asked_again(*start(text), subagent, subagent)


def test_user_turn_holds_a_target_through_tool_calls(start):
    router, host = start(CAPABILITY + 'classify_trigger = "user_turn"\nrecent_turn_window = 4')
    turns, models = [], []
    for added, p_solve in ((["task"], 1), ([tool_call("1"), tool_result("1")], 0), (["next"], 0)):
        turns, host.says = turns + added, forecast(p_solve)
        models.append(router.route(chat(*turns), SESSION).model)
    assert (models, len(host.requests)) == (["W", "W", "S"], 2)


@pytest.mark.parametrize(
    ("text", "says", "models"),
    [
        (CUSTOM, '{"to": "weak"}', "WS"),
        (CUSTOM, '{"to": "middle"}', "SW"),
        (CUSTOM, '{"to": 1}', "SW"),
        (CUSTOM, "{}", "SW"),
        (CUSTOM, 500, "SW"),
        (GROUPED, '{"to": "small"}', "WMS"),
        (GROUPED, '{"to": "any"}', "WMS"),
        (GROUPED, '{"to": "big"}', "SMW"),
        (GROUPED, '{"to": "weak"}', "SMW"),
        (GROUPED, '{"to": "judge"}', "SMW"),
        (GROUPED, 500, ""),
    ],
    ids=lambda it: str(it)[-16:],
)
def test_custom_mode_serves_the_choice_or_the_default_then_the_rest(start, text, says, models):
    assert chain(start(text, says)[0].route("x")) == models


def test_subagents_are_judged_on_their_latest_task_and_the_parent_is_not(start):
    text = f'{TOML}type = "passthrough"\ntarget = "middle"\n[routes.r.subagents]\n'
    router, host = start(f'{text}{CUSTOM_KEYS}{LISTED}classify_trigger = "new_session"')
    host.says, child = '{"to": "weak"}', SUBAGENT | {"x-switchyard-agent-id": "1"}
    models = [router.route(chat("a", "b"), it).model for it in (SESSION, child, SESSION, child)]
    assert (models, len(host.requests), host.shown) == (list("MWMW"), 1, [("user", "b")])


DECIDING = f"""{TOML}{TIERS.replace('"judge"', '"jev"')}decision = {{ cutoff = 0.7 }}
[decision_clients.d]
format = "system_one"
endpoint = "http://decide.test/ask"
api_key_env = "DECIDE_KEY"
timeout_ms = 100
[decision_targets.jev]
id = "jev-1"
decision_client = "d"
"""


@pytest.mark.parametrize(("strong", "model"), [(0.1, "W"), (0.7, "W"), (0.701, "S")])
def test_a_decision_model_goes_strong_only_above_the_cutoff(start, monkeypatch, strong, model):
    monkeypatch.setenv("DECIDE_KEY", "k")
    chances = {"strong": strong, "weak": round(1 - strong, 3)}
    answer = {"type": "choice", "choice": max(chances, key=chances.get), "probabilities": chances}
    router, host = start(DECIDING, {"answers": {"route": answer}})
    assert router.route(chat("task", *map(str, range(12)))).model == model
    assert host.bodies[0]["questions"]["route"]["criteria"].keys() == chances.keys()
    assert host.bodies[0]["state"].split("\n") == [f"[user] {it}" for it in ("task", *range(2, 12))]


def test_a_decision_s_own_instructions_meet_the_options_that_they_name(start, monkeypatch):
    monkeypatch.setenv("DECIDE_KEY", "k")
    asked = 'instructions = "Choose `capable` for hard tasks, else `efficient`."'
    config = DECIDING.replace("cutoff = ", f"{asked}, cutoff = ")
    for capable, model in ((0.9, "S"), (0.1, "W")):
        chances = {"capable": capable, "efficient": 1 - capable}
        answer = {"type": "choice", "choice": max(chances, key=chances.get)}
        router, host = start(config, {"answers": {"route": answer | {"probabilities": chances}}})
        assert router.route("task").model == model
        assert host.bodies[0]["questions"]["route"]["criteria"].keys() == chances.keys()


def escalate(router, host, verdicts, headers=SESSION):
    models = ""
    for turn, host.says in enumerate(verdicts):
        made = router.route(chat(f"task {turn}"), headers)
        models += router.review(made, assistant("a reply")).model
    return models


@pytest.mark.parametrize(
    ("verdicts", "models", "calls"),
    [
        ([YES, YES, NO, NO], "WSSS", 2),
        ([YES, NO, YES, NO], "WWWW", 4),
        ([YES, "unusable", 500, YES], "WWWS", 4),
    ],
)
def test_escalation_latches_after_a_streak(start, verdicts, models, calls):
    router, host = start(ESCALATION)
    assert (escalate(router, host, verdicts), len(host.requests)) == (models, calls)
    assert host.shown[0][1].endswith("[assistant] a reply")
    assert escalate(router, host, [NO], {"x-session-id": "another"}) == "W"


def test_with_no_session_a_streak_never_passes_one(start):
    assert escalate(*start(ESCALATION), [YES] * 3, {}) == "WWW"
    once = ESCALATION.replace("{}", "{ confirmations = 1 }")
    assert escalate(*start(once), [YES, NO], {}) == "SW"


def test_an_idle_session_is_forgotten_after_an_hour(start, monkeypatch):
    router, host = start(ESCALATION)
    assert escalate(router, host, [YES, YES]) == "WS"
    later = router.route("x", SESSION).now + 3601
    monkeypatch.setattr("routelab.routing.router.time.time", lambda: later)
    assert router.route("x", SESSION).model == "W"


def test_the_specs_examples(shared, start, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "a-test-key")
    spec = (shared / "specs/switchyard-llm-classifier.txt").read_text()
    whole, _, prompted, custom = re.findall(r"```toml\n(.*?)```", spec, re.DOTALL)
    router, host = start(whole, forecast(0.6, "uncertain"))
    made = [router.route(chat("Why is the sky blue?", it, model="smart")) for it in "ab"]
    assert [(it.model, it.decided_by) for it in made] == [
        ("z-ai/glm-5.2", "judge"),
        ("z-ai/glm-5.2", "pin"),
    ]
    assert host.requests[0].headers["authorization"] == "Bearer a-test-key"
    assert str(host.requests[0].url) == "https://openrouter.ai/api/v1/chat/completions"

    head = whole.partition("[routes.smart]")[0]
    assert start(head + prompted, forecast(0.4))[0].route("x").model == "openai/gpt-4o"
    for name in ("fast", "balanced", "reasoning", "premium"):
        head += f'[targets.{name}]\nid = "{name}-model"\nllm_client = "openrouter"\n'
    for said, model in (("fast", "fast-model"), ("weak", "premium-model")):
        says = json.dumps({"decision": {"target": said}})
        assert start(head + custom, says)[0].route("x").model == model


def test_every_published_classifier_route_loads_and_serves(shared):
    routes = 0
    for path in (shared / "peer-configs/switchyard").glob("*.toml"):
        written = tomllib.loads(path.read_text())
        router = Router.from_config(path, transport=Upstream("unusable").transport)
        for route in written["routes"].values():
            judged = route.get("subagents", route)
            if judged["type"] == "llm_classifier":
                routes += 1
                made = router.route(chat("x", model=route["id"]), SUBAGENT)
                safe = "weak" if "escalation" in judged else "strong"
                target = judged.get("default_target") or judged[f"{safe}_target"]
                if made.status != 502 or judged.get("fail_open") is not False:
                    assert (made.model, made.decided_by) == (
                        written["targets"][target]["id"],
                        "judge",
                    )
    assert routes == 9


def obvious_switchyard(route, steps):
    """The models that serve, worked out from the route's table in exact arithmetic."""
    held, streaks, served = {}, {}, []
    for session, by_user, said in steps:
        if route["mode"] == "escalation":
            streak = streaks.get(session, 0) if session else 0
            if streak < route["confirmations"] and said is not None:
                streak = streak + 1 if said[0] > 10 else 0
            streaks[session] = streak
            served.append("S" if streak >= route["confirmations"] else "W")
            continue
        key = session or route["hash"]
        keeps = {"every_request": False, "new_session": True, "user_turn": not by_user}
        if key and key in held and keeps[route["trigger"]]:
            model = held[key]
        elif said is None:
            model = "S"
        elif route["mode"] == "custom":
            model = "W" if said[0] > 10 else "S"
        else:
            rungs = {"supported": 0, "unsupported": 2}.get(said[1], 1)
            model = "W" if said[0] >= route["base"] + rungs * route["step"] else "S"
        held[key] = model
        served.append(model)
    return served


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    route=st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["capability", "capability", "custom", "escalation"]),
            "trigger": st.sampled_from(["every_request", "new_session", "user_turn"]),
            "hash": st.booleans(),
            "base": st.integers(0, 12),
            "step": st.integers(0, 4),
            "confirmations": st.integers(1, 3),
        }
    ),
    steps=st.lists(
        st.tuples(
            st.sampled_from(["", "s", "t"]),
            st.booleans(),
            st.none() | st.tuples(st.integers(0, 20), st.sampled_from(list(RULE_FOR))),
        ),
        min_size=3,
        max_size=8,
    ),
)
def test_a_converted_route_serves_as_its_original_does(tmp_path, route, steps):
    """Probabilities and thresholds are in twentieths, so that ties are common."""
    route["hash"] &= route["trigger"] != "every_request"
    holding = f'classify_trigger = "{route["trigger"]}"\nrecent_turn_window = 2\n'
    holding += f"message_hash_fallback = {json.dumps(route['hash'])}\n"
    base, step = (route[it] / 20 for it in ("base", "step"))
    text = {
        "capability": f"{TOML}{TIERS}{holding}base_threshold = {base}\nthreshold_step = {step}",
        "custom": CUSTOM + holding,
        "escalation": ESCALATION.replace("{}", f"{{ confirmations = {route['confirmations']} }}"),
    }[route["mode"]]
    converted = cli("config", "convert", write_config(tmp_path, text, "routes.toml"), "--json")
    host, served = Upstream(), []
    router = host.router(tmp_path, converted.json["config"])
    for number, (session, by_user, said) in enumerate(steps):
        host.says = (
            said
            and {
                "capability": forecast(said[0] / 20, said[1]),
                "custom": json.dumps({"to": "weak" if said[0] > 10 else "nobody"}),
                "escalation": YES if said[0] > 10 else NO,
            }[route["mode"]]
        )
        host.says = host.says or (500 if number % 2 else "unusable")
        last = "go on" if by_user else tool_result("1")
        request = chat("task", assistant(f"step {number}"), last, model="smart")
        made = router.route(request, {"x-switchyard-session-id": session})
        served.append(router.review(made, assistant("a reply")).model)
    assert served == obvious_switchyard(route, steps)
