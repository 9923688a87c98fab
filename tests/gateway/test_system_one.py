"""A trained model in place of a decision model."""

import itertools

import pytest
import typesafe_sdk as sdk
import zstandard
from typesafe_sdk._core.compression import COMPRESSORS

from routelab import Router
from routelab.gateway.system_one import score_confidence
from tests.gateway import texts
from tests.gateway.configs import TOPIC_LABELS
from tests.gateway.learnt import (
    DECISIONS,
    HURRY,
    LEVELS,
    MOOD,
    NEXT,
    POEM,
    PROOF,
    TOPIC,
    config_for,
)
from tests.support import write_config


@pytest.fixture
def client(server):
    with sdk.TypeSafeClient(base_url=server.url, api_key="any") as opened:
        yield opened


def ask(server, state, **questions):
    return server.http.post(
        "/v1/systemone", json={"model": "jev-latest", "state": state, "questions": questions}
    )


def test_the_config_that_taught_it_works_with_one_url_changed(server, tmp_path):
    config = config_for("decisions", f"{server.url}/v1/systemone", DECISIONS, NEXT)
    router = Router.from_config(write_config(tmp_path, config))

    assert router.classify(PROOF).values == {
        "domain": "math",
        "difficulty": "hard",
        "tags": ["urgent"],
    }
    assert router.classify(POEM).values == {"domain": "prose", "difficulty": "easy"}
    assert router.classify(texts.UNFAMILIAR).values == {"domain": "russian"}


def test_the_official_sdk_reads_all_three_answers(client):
    questions = {
        "q1": sdk.Choice(criteria=TOPIC_LABELS),
        "q2": sdk.Score(criteria=list(LEVELS.values())),
        "q3": sdk.Noul(instructions=HURRY),
    }

    reply = client.system_one(state=PROOF, questions=questions)

    choice, score, noul = (reply.answers[it] for it in questions)
    assert choice.choice == "math"
    assert sum(choice.probabilities.values()) == pytest.approx(1)
    assert choice.confidence == pytest.approx((choice.probabilities["math"] - 1 / 3) / (2 / 3))
    assert (round(score.score), score.legend[2]) == (2, "Few could.")
    assert noul.noul > 0.5 > client.system_one(state=POEM, questions=questions).answers["q3"].noul
    assert reply.request_id
    assert [it.name for it in client.models.list().models] == [reply.model]


def test_the_sdks_zstd_bodies(server, monkeypatch):
    packed = []
    monkeypatch.setitem(
        COMPRESSORS, "zstd", lambda body, **_: packed.append(body) or zstandard.compress(body)
    )
    with sdk.TypeSafeClient(base_url=server.url, api_key="any", compression="zstd") as client:
        reply = client.system_one(
            state=PROOF,
            questions={"q": sdk.Choice(instructions="Which? " * 300, criteria=TOPIC_LABELS)},
        )

    assert (len(packed), reply.answers["q"].choice) == (1, "math")


def test_the_vendors_formula_for_a_scores_confidence():
    assert score_confidence({"0": 0, "1": 0.33, "2": 0.67}) == pytest.approx(0.505, abs=1e-3)
    assert score_confidence({"0": 0.0023, "1": 0.116, "2": 0.6753, "3": 0.2064}) == pytest.approx(
        0.673, abs=1e-3
    )


@pytest.mark.parametrize(
    "extra", [{}, {"other": None}, {"misc": "none of the above apply"}, {"law": "", "None": ""}]
)
def test_order_case_and_one_escape_do_not_matter(server, extra):
    expected = ask(server, PROOF, q=TOPIC).json()["answers"]["q"]["probabilities"]
    for order in itertools.permutations(["CODE", "Math", "prose"]):
        answer = ask(
            server, PROOF, q={"type": "choice", "criteria": dict.fromkeys(order) | extra}
        ).json()["answers"]["q"]

        assert answer["choice"] == "Math"
        assert {name.lower(): p for name, p in answer["probabilities"].items()} == pytest.approx(
            expected | {name.lower(): 0 for name in extra}
        )


def test_levels_in_the_other_order_give_the_mirrored_score(server):
    answers = ask(
        server,
        PROOF,
        up={"type": "score", "criteria": list(LEVELS)},
        down={"type": "score", "criteria": list(LEVELS)[::-1]},
    ).json()["answers"]

    assert answers["up"]["score"] + answers["down"]["score"] == pytest.approx(2)


@pytest.mark.parametrize(
    "question",
    [
        MOOD,
        *(
            {"type": "choice", "criteria": dict.fromkeys(it.split())}
            for it in (
                "code math",
                "code math prose travel",
                "code math prose unknown none",
                "code math prose CODE",
                "",
            )
        ),
        {"type": "score", "criteria": ["cold", "warm", "hot"]},
        {"type": "score", "criteria": ["easy", "hard"]},
        {"type": "noul", "instructions": "Is it rude?"},
    ],
)
def test_a_question_that_it_was_not_trained_for_is_never_guessed(server, question):
    alone = ask(server, PROOF, q=question)

    assert (alone.status_code, alone.json()["error"]["code"]) == (400, "not_trained")
    assert list(ask(server, PROOF, q=question, known=TOPIC).json()["answers"]) == ["known"]


def test_the_sdk_raises_with_the_axes_that_there_are(client):
    with pytest.raises(sdk.TypeSafeBadRequestError, match="difficulty"):
        client.system_one(state=PROOF, questions={"q": sdk.Choice(criteria=MOOD["criteria"])})


@pytest.mark.parametrize("state", [texts.UNFAMILIAR, ""])
def test_a_decline_is_no_error_to_arbiter_and_fills_no_axis(server, state):
    """Arbiter fails a call with no answers, ignores confidence 0, and reads a noul of 0.5 as no."""
    level = {"type": "score", "criteria": list(LEVELS.values())}
    topic = TOPIC | {"criteria": TOPIC_LABELS | {"other": "none of the above apply"}}
    given = ask(server, state, q=topic, level=level, urgent={"type": "noul"}).json()["answers"]
    assert (given["q"]["choice"], given["q"]["confidence"]) == ("other", 0)
    assert (given["level"]["confidence"], given["urgent"]["noul"]) == (0, 0.5)
    assert given["q"]["probabilities"] == given["level"]["probabilities"] == {}


def test_a_decline_reaches_our_own_classifier_as_one(server, tmp_path):
    config = config_for("decisions", f"{server.url}/v1/systemone", DECISIONS)
    signals = Router.from_config(write_config(tmp_path, config)).classify(texts.UNFAMILIAR)
    assert {verdict.outcome for verdict in signals.verdicts} == {"declined"}


def test_the_vendor_s_sdk_gets_no_placeholder(client):
    assert client.system_one(texts.UNFAMILIAR, {"q": TOPIC}).answers == {}


def test_only_the_rest_goes_upstream_and_under_our_own_key(forwarding, provider):
    assert ask(forwarding, PROOF, topic=TOPIC).json()["answers"]["topic"]["choice"] == "math"
    assert not provider.calls

    mixed = ask(forwarding, PROOF, topic=TOPIC, mood=MOOD).json()
    declined = ask(forwarding, texts.UNFAMILIAR, topic=TOPIC).json()

    assert {name: it["choice"] for name, it in mixed["answers"].items()} == {
        "topic": "math",
        "mood": "sad",
    }
    assert mixed["model"].endswith("+jev-1")
    assert (declined["model"], declined["answers"]["topic"]["choice"]) == ("jev-1", "other")
    assert [(list(it.body["questions"]), it.body["model"]) for it in provider.calls] == [
        (["mood"], "jev-pinned"),
        (["topic"], "jev-pinned"),
    ]
    assert {it.headers["authorization"] for it in provider.calls} == {"Bearer upstream-key"}


def test_a_failed_upstream_costs_only_its_own_answers(forwarding, provider):
    provider.script["jev"] += [401, "drop"]

    assert list(ask(forwarding, PROOF, topic=TOPIC, mood=MOOD).json()["answers"]) == ["topic"]
    assert ask(forwarding, PROOF, mood=MOOD).status_code == 502
    assert "upstream-key" not in forwarding.log
