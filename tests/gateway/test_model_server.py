"""A trained model in place of a sequence classifier, an llm classifier or a judge."""

import pytest

from routelab import LocalClassifier, Router
from tests.gateway import texts
from tests.gateway.configs import TOPIC_LABELS, teacher
from tests.gateway.learnt import (
    NEXT,
    POEM,
    PROOF,
    TOPIC,
    config_for,
)
from tests.gateway.servers import PEERS_VARIABLE, chat_body, peers_python, switchyard
from tests.support import cli, write_config


def test_classify_and_chat_forward_what_is_declined(forwarding, provider):
    theirs = [{"label": "code", "score": 1.0}]
    provider.says["jev"] = lambda call: theirs if "inputs" in call.body else "law"
    turns = [
        {"role": "system", "content": "- code\n- math\n- prose"},
        {"role": "user", "content": texts.UNFAMILIAR},
    ]

    assert forwarding.http.post("/classify", json={"inputs": texts.UNFAMILIAR}).json() == theirs
    assert (
        '"law"'
        in forwarding.http.post(
            "/v1/chat/completions", json={"messages": turns, "stream": True}
        ).text
    )


def test_a_plain_model_gives_its_own_probabilities_and_needs_its_key(forwarding, topic_model):
    scores = forwarding.http.post("/classify", json={"inputs": POEM}).json()

    assert {it["label"]: it["score"] for it in scores} == pytest.approx(
        LocalClassifier.load(topic_model).classify(POEM).probabilities
    )
    assert (
        forwarding.http.post(
            "/classify", json={"inputs": POEM}, headers={"authorization": "no"}
        ).status_code
        == 401
    )


@pytest.mark.slow
def test_a_sequence_classifier_reads_classify(server, tmp_path):
    head = {
        "name": "head",
        "type": "sequence_classifier",
        "axis": "domain",
        "on_demand": False,
        "config": {"model": "sage", "labels": list(TOPIC_LABELS)},
    }
    router = Router.from_config(write_config(tmp_path, config_for("classify", server.url, head)))

    assert [router.classify(it).values["domain"] for it in (PROOF, POEM)] == ["math", "prose"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"instructions": "Rules:\n- be brief\n- be right"},
        {"labels": TOPIC_LABELS | {"chat": "Small talk."}, "escape": "chat"},
    ],
)
def test_an_llm_classifier_reads_chat_and_falls_through_on_a_decline(server, tmp_path, options):
    llm = teacher()
    llm["config"] = llm["config"] | options
    router = Router.from_config(
        write_config(tmp_path, config_for("openai", f"{server.url}/v1", llm, NEXT))
    )

    assert [router.classify(it).values["domain"] for it in (PROOF, POEM, texts.UNFAMILIAR)] == [
        "math",
        "prose",
        "russian",
    ]


def test_a_capability_judge_reads_its_forecast(server, tmp_path):
    judge = {
        "name": "judge",
        "type": "capability_judge",
        "on_demand": False,
        "config": {"model": "sage"},
    }
    router = Router.from_config(
        write_config(tmp_path, config_for("openai", f"{server.url}/v1", judge))
    )

    hard, easy, strange = (
        router.classify(it).said_by("judge").score_for("yes")
        for it in (PROOF, POEM, texts.UNFAMILIAR)
    )

    assert hard < 0.5 < easy
    assert strange is None


def test_the_real_switchyard_routes_with_it_as_its_judge(server, provider, tmp_path):
    if peers_python() is None:
        pytest.skip(
            f"neither ${PEERS_VARIABLE} nor python3 on PATH is a Python with nemo-switchyard"
        )
    config = f"""schema_version = 1
[llm_clients]
main = {{ format = "openai_chat", base_url = "{provider.url}/a/v1" }}
ours = {{ format = "openai_chat", base_url = "{server.url}/v1" }}
[targets]
judge = {{ id = "judge", llm_client = "ours" }}
weak = {{ id = "weak", llm_client = "main" }}
strong = {{ id = "strong", llm_client = "main" }}
[routes.auto]
id = "auto"
type = "llm_classifier"
classifier_target = "judge"
weak_target = "weak"
strong_target = "strong"
base_threshold = 0.5
"""
    with switchyard(tmp_path, config) as theirs:
        for text in (POEM, PROOF, texts.UNFAMILIAR):
            assert theirs.http.post("/v1/chat/completions", json=chat_body(text)).status_code == 200

    assert [it.body["model"] for it in provider.calls] == ["weak", "strong", "strong"]


DEEP = b"[" * 1000 + b"]" * 1000


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/systemone", {"questions": {"q": TOPIC}}, 422),
        *(
            ("/v1/systemone", {"state": "x", "questions": it}, 422)
            for it in (
                {},
                [],
                {"q": 5},
                {"q": {"type": "box"}},
                {"q": {"type": "choice", "criteria": ["a"]}},
                {"q": {"type": "score", "criteria": [None]}},
            )
        ),
        ("/v1/systemone", {"state": {"prompt": PROOF}, "questions": {"\0": TOPIC}}, 200),
        (
            "/v1/systemone",
            {"state": "x", "questions": {"q": {"type": "noul", "instructions": {}}}},
            400,
        ),
        pytest.param(
            "/v1/systemone",
            b'{"state": %s, "questions": {"urgent": {"type": "noul"}}}' % DEEP,
            400,
            id="deep",
        ),
        ("/classify", {"inputs": ["a", "b"]}, 400),
        ("/classify", {"inputs": "\0" * 9}, 200),
        ("/v1/chat/completions", {"messages": [5]}, 400),
        ("/v1/chat/completions", chat_body("Tell me a story"), 400),
    ],
)
def test_odd_input(server, path, body, status):
    reply = server.http.post(path, **{"content" if isinstance(body, bytes) else "json": body})

    assert reply.status_code == status, reply.text


def test_a_web_page_is_turned_away(server):
    assert (
        server.http.post("/classify", json={"inputs": "x"}, headers={"origin": "null"}).status_code
        == 403
    )


def test_a_bad_setup_is_named(model, tmp_path):
    for arguments, said in [
        ([tmp_path], "model.json"),
        ([model, "--axis", "domian"], '"domain"'),
        ([model, "--upstream", "jev"], "whole URL"),
    ]:
        ran = cli("serve", "--port", -1, "--model", *arguments)

        assert (ran.code, said in ran.err) == (2, True), ran.err
