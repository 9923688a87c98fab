"""A scripted model host, and the configs and messages that the judge and dialect tests share."""

import json

import httpx

from routelab.routing.router import Router
from tests.support import write_config


class Upstream:
    """Answers with `says`: a chat model's text, an HTTP status, a whole body, or a function."""

    def __init__(self, says=None):
        self.says, self.requests = says, []
        self.transport = httpx.MockTransport(self._answer)

    @property
    def bodies(self):
        return [json.loads(it.content) for it in self.requests]

    @property
    def shown(self):
        """The latest call's messages, less the system prompt."""
        messages = self.bodies[-1]["messages"]
        return [(it["role"], it["content"]) for it in messages if it["role"] != "system"]

    def router(self, folder, config, name="router.yaml"):
        return Router.from_config(write_config(folder, config, name), transport=self.transport)

    def _answer(self, request):
        self.requests.append(request)
        says = self.says(request) if callable(self.says) else self.says
        if isinstance(says, int):
            return httpx.Response(says, json={"error": "scripted"})
        if isinstance(says, str) and request.url.path.endswith("/messages"):
            says = {"content": [{"type": "text", "text": says}]}
        elif isinstance(says, str):
            says = {"choices": [{"message": {"role": "assistant", "content": says}}]}
        return httpx.Response(200, json=says)


RULE_FOR = {"supported": "SUP-1", "uncertain": "UNC-1", "unsupported": "LIM-1", "unmatched": "none"}


def forecast(p_solve, boundary="supported", **changes):
    verdict = {"crux": "a crux", "primary_rule": RULE_FOR[boundary]}
    return json.dumps(verdict | {"capability_boundary": boundary, "p_solve": p_solve} | changes)


def scores(**given):
    return json.dumps({"scores": given, "rationale": "because"})


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_call(call_id):
    function = {"name": "run", "arguments": '{"cmd":"ls"}'}
    call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def tool_result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "a.py"}


def chat(*messages, model="auto"):
    return {
        "model": model,
        "messages": [user(it) if isinstance(it, str) else it for it in messages],
    }


def native(kind, options, provider="openai", **sections):
    """A config with one classifier, `it`, whose verdicts fill their axes."""
    return {
        "providers": {
            "host": {"type": provider, "endpoint": "http://host.test/v1", "models": ["judge"]},
            "chat": {"type": "openai", "endpoint": "http://chat.test", "models": ["W", "S", "M"]},
        },
        "aliases": {"auto": {"force": {}}},
        "classifiers": [
            {
                "name": "it",
                "type": kind,
                "on_demand": False,
                "config": {"model": "judge", **options},
            }
        ],
        "session_affinity": {"enabled": False},
        **sections,
    }


TOML = """\
schema_version = 1
[llm_clients.c]
format = "openai_chat"
base_url = "http://host.test/v1"
[targets]
judge = { id = "J", llm_client = "c" }
weak = { id = "W", llm_client = "c" }
strong = { id = "S", llm_client = "c" }
middle = { id = "M", llm_client = "c" }
[routes.r]
id = "smart"
"""
TIERS = """\
type = "llm_classifier"
classifier_target = "judge"
weak_target = "weak"
strong_target = "strong"
"""
CAPABILITY = TOML + TIERS + "base_threshold = 0.5\n"
ESCALATION = TOML + TIERS + "escalation = {}\n"
CUSTOM_KEYS = """\
type = "llm_classifier"
mode = "custom"
prompt = "Pick."
response_schema = '{"type": "object"}'
policy = { type = "target_selector", selector = "/to" }
"""
LISTED = 'classifier_target = "judge"\ntargets = ["weak", "strong"]\ndefault_target = "strong"\n'
CUSTOM = TOML + CUSTOM_KEYS + LISTED
GROUPED = f"""{TOML}{CUSTOM_KEYS}default_target = "big"
[routes.r.models]
judge = ["judge"]
any = ["weak", "middle", "strong"]
small = ["weak"]
big = ["strong", "middle"]
"""


def leaf(name="risk", label="RISKY", on_error=None, **predicate):
    found = {"type": "classifier", "name": name, "label": label}
    found["predicate"] = predicate or {"gte": 0.5}
    return found | ({"on_error": on_error} if on_error else {})


def node(operator, *conditions, **more):
    return {"operator": operator, "conditions": list(conditions), **more}


def decision(name, rules, model="a", **more):
    return {"name": name, "rules": rules, "modelRefs": [{"model": model}], **more}


def semantic(*decisions):
    """`risk` is an llm classifier at judge.test, and `topic` a sequence classifier at head.test."""
    models = [
        {"name": it, "backend_refs": [{"name": f"{it}-host", "endpoint": f"{it}.test:8000"}]}
        for it in ("default", *"abcde")
    ]
    external = [
        {"name": "judge", "model_role": "classification", "llm_model_name": "J"},
        {"name": "head", "model_role": "classification"},
    ]
    for it in external:
        it["llm_endpoint"] = {"address": f"{it['name']}.test", "port": 8000}
    risk = {"name": "risk", "type": "llm", "model": "judge", "instructions": "Spot risk."}
    topic = {"name": "topic", "type": "sequence_classifier", "model": "head"}
    signals = [risk | {"labels": ["SAFE", "RISKY"]}, topic | {"labels": ["code", "other"]}]
    return {
        "version": "v0.3",
        "providers": {"defaults": {"default_model": "default"}, "models": models},
        "global": {"model_catalog": {"external": external}},
        "routing": {"signals": {"classifiers": signals}, "decisions": list(decisions)},
    }


def signalling(risky=None, code=None):
    """What the two classifiers of `semantic` say. None is an outage."""

    def answer(request):
        if request.url.host == "judge.test":
            return 500 if risky is None else scores(SAFE=1 - risky, RISKY=risky)
        if code is None:
            return 500
        return [{"label": "other", "score": 1 - code}, {"label": "code", "score": code}]

    return answer
