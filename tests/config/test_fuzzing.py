"""Whatever is done to a config, it gives a ConfigError or a router that works."""

import copy
import json
import os
import random
from contextlib import suppress

import pytest
import yaml

from routelab import Router
from routelab.core.errors import ConfigError, DataError
from routelab.routing.advice import advise
from tests.routing.ladder import EXAMPLES, IMAGE, Models, ask, build, load

ROUNDS = int(os.environ.get("ROUTELAB_FUZZ_ROUNDS", "200"))
TEXTS = [
    text
    for path in sorted(EXAMPLES.glob("*.yaml"))
    if "\nproviders:" in (text := path.read_text()) and "\nrouters:" in text
]
ODD = [None, True, 0, -1, 0.5, 10**30, 1e308, "", " ", "*", "nan", "0s", "-5s", "${NOT_SET_HERE}"]
ODD += ["\0", "~nobody/x", "x" * 5000, "é\n", [], {}, [None], [[]], [{}], {"": None}, {"type": []}]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


@pytest.fixture(scope="module")
def seeds():
    configs = [yaml.load(it, yaml.BaseLoader) for it in TEXTS]
    donors = [(key, holder[key]) for it in configs for holder, key in slots(it)]
    return configs, donors


def mutated(rng, configs, donors):
    config = copy.deepcopy(rng.choice(configs))
    for _ in range(rng.choice([1, 1, 2, 4])):
        own = list(slots(config))
        holder, key = rng.choice(own)
        other_key, other = rng.choice(donors)
        alike = [it for name, it in donors if name == key] or [other]
        names = [it[1] for it in own if isinstance(it[1], str)]
        move = rng.randrange(7)
        if move == 0:
            del holder[key]
        elif move == 1 and isinstance(holder, dict):
            holder[str(other_key)] = copy.deepcopy(other)
        elif move == 1:
            holder.append(copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(rng.choice([ODD, ODD, alike, alike, names][move - 2]))
    return config


def garbled(rng):
    text = rng.choice(TEXTS)
    cut = rng.randrange(len(text))
    insert = rng.choice([*"\n\t:-[]{}&*!|>'\"#%?,", '"\\ud800"', "<<: ", "&a ", "!!set ", ""])
    return text[:cut] + insert + text[cut + rng.choice([0, 1, 30]) :]


def test_a_config_is_refused_or_routes(seeds, tmp_path):
    rng, loaded = random.Random(0), 0
    for _ in range(ROUNDS):
        text = garbled(rng) if rng.random() < 0.2 else json.dumps(mutated(rng, *seeds), indent=1)
        try:
            router = Router(load(text, tmp_path), transport=Models("code", 500).transport)
        except ConfigError as error:
            assert str(error).startswith(("router.yaml", "Cannot read", str(tmp_path))), text
            continue
        loaded += 1
        advise(router)
        for model in (
            "",
            "",
            "auto",
            *router.config.settings.aliases,
            *router.destinations.literal,
        ):
            decision = router.route(ask("translate this function, hello", model, "Be brief."))
            assert bool(decision.targets) is (decision.error is None), text
            assert json.loads(json.dumps(decision.to_dict(), allow_nan=False))["explanation"]
    assert ROUNDS / 10 < loaded < ROUNDS * 9 / 10


def test_a_request_is_refused_or_routed():
    def guardrail(kind, **options):
        return {"name": kind + str(options), "type": kind, "config": options}

    pre = [
        guardrail("unpin", match="#", strip=True),
        guardrail(
            "prompt_rewrite", match="a", mode="regex", action="strip_paragraph", where=["all"]
        ),
        guardrail("system_prompt", prompt="Ours."),
    ]
    shape = {"detect": ["attachment", "long_context"], "long_context_tokens": 9}
    classifiers = [{"name": "shape", "type": "capability_detector", "config": shape}]
    routers = [
        build(
            guardrails={"pre": it},
            classifiers=classifiers,
            routing={"cache": {}, "pass_through": True},
        )
        for it in (pre, pre[::-1], pre[1:2])
    ]
    parts = [{"type": "text", "text": "# a\n\nb"}, IMAGE]
    turns = [{"role": role, "content": parts} for role in ("system", "user", "tool", "user")]
    whole = json.dumps(
        {"model": "", "system": parts, "messages": turns, "taskType": "a", "provider": "a"}
    )
    rng, statuses = random.Random(0), set()
    for _ in range(ROUNDS * 5):
        body = json.loads(whole)
        holder, key = rng.choice(list(slots(body)))
        holder[key] = rng.choice([*ODD, "a", "system", "\ud800"])
        with suppress(DataError):
            statuses.add(rng.choice(routers).route(body).status)
    assert statuses == {200, 400}
