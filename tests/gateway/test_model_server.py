"""A trained model behind the protocols of the services that it replaces."""

import itertools

import pytest
import typesafe_sdk as sdk
import zstandard
from typesafe_sdk._core.compression import COMPRESSORS

from routelab import LocalClassifier, Router, Workbench
from routelab.gateway.system_one import score_confidence
from tests.gateway import texts
from tests.gateway.configs import TOPIC_LABELS, teacher
from tests.gateway.servers import PEERS_VARIABLE, Server, chat_body, peers_python, switchyard
from tests.support import cli, write_config, write_rows

LEVELS = {"easy": "Anyone could.", "medium": "It takes care.", "hard": "Few could."}
HURRY = "Is someone waiting on an outage?"
QUESTIONS = {
    "topic": {"axis": "domain", "labels": TOPIC_LABELS | {"law": "Never seen."}},
    "size": {"axis": "difficulty", "type": "score", "levels": [{it: about} for it, about in LEVELS.items()]},
    "hurry": {"axis": "tags", "type": "noul", "instructions": HURRY, "value": "urgent"},
}
PROOF = "please prove theorem brutal outage prime number for me"
POEM = "help with short poem quick someday blog post today"
TOPIC = {"type": "choice", "criteria": TOPIC_LABELS}
MOOD = {"type": "choice", "criteria": {"happy": None, "sad": None}}


def decide(call):
    text = call.body["state"]
    answers = {
        "topic": {"type": "choice", "choice": texts.topic_of(text) or "other", "confidence": 0.9},
        "size": {
            "type": "score",
            "score": list(LEVELS).index(texts.level_of(text) or "easy"),
            "confidence": 0.9,
        },
        "hurry": {"type": "noul", "noul": 0.9 if "outage" in text else 0.1},
        "mood": {"type": "choice", "choice": "sad", "confidence": 0.5},
    }
    return {
        "model": "jev-1",
        "usage": {"input_tokens": 9},
        "answers": {it: answers[it] for it in call.body["questions"]},
    }


def config_for(kind, endpoint, *classifiers):
    return {
        "providers": {
            "served": {"type": kind, "endpoint": endpoint, "models": ["sage"]},
            "main": {
                "type": "openai",
                "endpoint": "http://127.0.0.1:1/never-called",
                "models": ["m"],
            },
        },
        "classifiers": list(classifiers),
        "routers": [{"name": "default", "type": "simple", "config": {"default_provider": "main"}}],
    }


DECISIONS = {
    "name": "jev",
    "type": "decisions",
    "config": {"model": "sage", "questions": QUESTIONS},
}
NEXT = {
    "name": "next",
    "type": "heuristic",
    "axis": "domain",
    "config": {"keywords": {"russian": ["жук"]}},
}


@pytest.fixture(scope="module")
def model(_provider, tmp_path_factory):
    """Learnt from a decision model's answers, and from the weak model's outcomes."""
    folder = tmp_path_factory.mktemp("learnt")
    _provider.says["jev"] = decide
    rows = [
        {"text": it, "label": "no" if texts.level_of(it) == "hard" else "yes"}
        for it in texts.prompts(400)
    ]
    with Workbench(folder / "store.db", progress=False) as lab:
        lab.import_(write_rows(folder / "outcomes.jsonl", rows), axis="weak_correct")
        lab.run(
            write_config(
                folder, config_for("decisions", f"{_provider.url}/jev/v1/systemone", DECISIONS)
            )
        )
        axes = ["domain", "difficulty", "tags", "weak_correct"]
        lab.train(folder / "model", axis=axes, teacher="jev", encoder=None, max_error=0.1)
    return folder / "model"


@pytest.fixture(scope="module")
def server(model):
    with Server(model.parent / "alone", "--model", model, "--axis", "domain") as running:
        yield running
        assert "Traceback" not in running.log
        assert running.stop() == 0


@pytest.fixture(scope="module")
def _forwarding(_provider, topic_model, tmp_path_factory):
    options = ["--upstream", f"{_provider.url}/jev/v1/systemone", "--upstream-model", "jev-pinned"]
    keys = {"ROUTELAB_UPSTREAM_KEY": "upstream-key", "ROUTELAB_CLIENT_KEY": "client-key"}
    with Server(
        tmp_path_factory.mktemp("plain"),
        "--model",
        topic_model,
        "--axis",
        "Topic",
        *options,
        env=keys,
    ) as running:
        running.http.headers["authorization"] = "Bearer client-key"
        yield running


@pytest.fixture
def forwarding(_forwarding, provider):
    """A model saved by plain LocalClassifier, with an upstream."""
    provider.says["jev"] = decide
    return _forwarding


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
def test_what_it_declines_is_left_unanswered(server, state):
    assert ask(server, state, q=TOPIC).json()["answers"] == {}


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
