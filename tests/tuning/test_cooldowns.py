import json
from types import SimpleNamespace

import pytest

from routelab.lab.replay.circumstances import cooling_models
from routelab.routing.state import State


@pytest.mark.parametrize(
    ("cooling", "failures", "rested"),
    [
        (["a/small"], [], ["small"]),
        (["a"], [], ["small", "large"]),
        (["a/small", "a/large"], [["a/large", 429]], ["small"]),
        (["a"], [["a/large", 429]], []),
    ],
)
def test_a_replay_rests_what_was_resting_when_the_request_came(cooling, failures, rested):
    details = json.dumps({"cooling": cooling, "failures": failures})
    names = cooling_models(SimpleNamespace(details=details, decided_by="rule"))
    state = State(cooling_until=dict.fromkeys(names, 1.0))

    assert [model for model in ("small", "large") if state.cooldown_left("a", model, 0)] == rested
