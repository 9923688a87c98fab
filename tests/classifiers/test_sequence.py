import pytest

from routelab.core.errors import ConfigError
from routelab.core.verdict import Outcome
from tests.config.dialects.upstream import Upstream, native


def listed(*pairs):
    return [{"label": label, "score": score} for label, score in pairs]


def ask(folder, says, provider="classify", **options):
    host = Upstream(says)
    config = native("sequence_classifier", {"labels": ["code", "math"]} | options, provider)
    return host.router(folder, config).classify("a text").verdicts[0], host


def test_labels_are_matched_by_name_and_the_distribution_is_kept(tmp_path):
    verdict, host = ask(tmp_path, listed(("math", 0.8), ("code", 0.19)))
    assert (verdict.value, verdict.probabilities) == ("math", {"code": 0.19, "math": 0.8})
    assert str(host.requests[0].url) == "http://host.test/v1/classify"
    assert host.bodies == [{"inputs": "a text"}]


@pytest.mark.parametrize(
    "says",
    [
        [],
        [listed(("code", 0.5), ("math", 0.5))],
        listed(("code", 1)),
        listed(("code", 0.5), ("Math", 0.5)),
        listed(("code", 0.5), ("math", 0.5), ("code", 0.5)),
        listed(("code", 0.9), ("math", 0.9)),
        listed(("code", 1.5), ("math", -0.5)),
        listed((["code"], 0.5), ("math", 0.5)),
        {"code": 0.5, "math": 0.5},
        404,
    ],
)
def test_any_other_reply_fails(tmp_path, says):
    assert ask(tmp_path, says)[0].outcome is Outcome.FAILED


def test_the_reply_has_a_size_limit(tmp_path):
    verdict, _ = ask(tmp_path, listed(("code", 1), ("math", 0)), max_response_bytes=10)
    assert "limit of 10 bytes" in verdict.rationale


def test_it_needs_two_labels_and_a_classify_provider(tmp_path):
    with pytest.raises(ConfigError, match="at least 2"):
        ask(tmp_path, [], labels=["code"])
    with pytest.raises(ConfigError, match="cannot call"):
        ask(tmp_path, [], provider="openai")
