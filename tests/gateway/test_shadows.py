"""Shadows, the audit, and the whole loop."""

import pytest

from routelab import Router, Workbench
from routelab.core.request import Request
from routelab.learn.model import LocalModel
from tests.gateway import texts
from tests.gateway.configs import local, teacher
from tests.gateway.servers import Gateway, eventually
from tests.support import write_config

VERDICTS = "SELECT name, sampled FROM verdicts JOIN classifiers ON classifiers.id = classifier_id WHERE item_id = ?"


def test_a_shadow_is_recorded_and_neither_routes_nor_delays(gateway, config, provider):
    config["classifiers"].append(teacher("shadow", shadow=1.0))
    gateway.use(config)

    reply = gateway.chat("a compile error teacher=wait")

    assert reply.headers["x-routelab-model"] == "small"
    item = gateway.row(reply)["item_id"]
    assert gateway.query(VERDICTS, item) == [{"name": "words", "sampled": 0}]
    provider.gate.set()
    assert eventually(lambda: {"name": "shadow", "sampled": 1} in gateway.query(VERDICTS, item))


def test_two_shadows_see_the_same_share_of_requests(gateway, config, provider):
    other = teacher("two", shadow=0.3)
    other["config"] = other["config"] | {"instructions": "Another rubric."}
    config["classifiers"] += [teacher("one", shadow=0.3), other]
    gateway.use(config)

    for n in range(100):
        gateway.chat(f"request {n}")

    def seen(second):
        return {it.text for it in provider.to("teacher") if ("Another" in str(it.body)) == second}

    assert eventually(lambda: seen(False) == seen(True))
    assert 8 <= len(seen(True)) <= 55  # Outside this once in three million runs.


def test_the_audit_retires_a_model_only_when_it_breaks_its_bound(
    gateway, config, provider, topic_model
):
    audit = {"teacher": "teacher", "share": 1.0, "max_disagreement": 0.1}
    config["classifiers"] = [local(topic_model, audit=audit), teacher(only_if_unset=True)]
    gateway.use(config)
    given = iter(dict.fromkeys(texts.prompts(500, seed=2)))

    for _ in range(20):
        gateway.chat(next(given))
    eventually(
        lambda: (
            gateway.health()["audits"]["local/domain"]["audited"]
            == len(provider.to("teacher"))
            > 15
        )
    )
    assert gateway.health()["out_of_service"] == []

    provider.says["teacher"] = lambda call: "code"
    eventually(
        lambda: gateway.chat(next(given)) and gateway.health()["out_of_service"] == ["local"]
    )

    gateway.use(config)
    maths = next(it for it in given if texts.topic_of(it) == "math")
    assert gateway.chat(maths).headers["x-routelab-model"] == "claude"
    assert eventually(lambda: "`local` broke its bound" in gateway.log)


def test_a_repeated_opener_is_not_classified_again(tmp_path, config, topic_model, monkeypatch):
    config |= {"classifiers": [local(topic_model)], "routing": {"classifier_cache": 2}}
    classifier = Router.from_config(write_config(tmp_path, config)).stack.classifiers["local"]
    read, classify = [], LocalModel.classify_quickly
    monkeypatch.setattr(
        LocalModel, "classify_quickly", lambda *it: read.append(it[1]) or classify(*it)
    )
    asked = ["unit test", "prime number", "unit test", "short poem", "unit test"]

    said = [classifier.judge_quickly(Request.from_text(it)).verdicts[0].value for it in asked]

    assert said == list(map(texts.topic_of, asked))
    assert read == ["unit test", "prime number", "short poem", "unit test"]


def test_an_audit_with_no_bound_says_so(gateway, config, topic_model):
    gateway.use(
        config
        | {
            "classifiers": [
                local(topic_model, audit={"teacher": "teacher"}),
                teacher(only_if_unset=True),
            ]
        }
    )

    assert "The audit of `local` only counts" in gateway.log


@pytest.mark.slow
def test_serve_capture_label_train_and_reload_cuts_the_classifier_calls(tmp_path, config, provider):
    config["classifiers"] = [teacher()]

    def serve(prompts):
        provider.calls.clear()
        routes = [gateway.chat(it).headers["x-routelab-model"] for it in prompts]
        assert routes == ["claude" if texts.topic_of(it) == "code" else "small" for it in prompts]
        return len(provider.to("teacher")) / len(prompts)

    with Gateway(tmp_path, config) as gateway, Workbench(gateway.store, progress=False) as lab:
        before = serve(texts.prompts(400, seed=3))
        gateway.settle()
        queue = lab.label(20, axis="domain")
        while card := queue.current:
            queue.label(texts.topic_of(card.text))
        lab.train(tmp_path / "model", axis="domain", teacher="teacher", encoder=None, max_error=0.1)
        gateway.use(
            config | {"classifiers": [local(tmp_path / "model"), teacher(only_if_unset=True)]}
        )
        after = serve([*texts.prompts(99, seed=4), texts.UNFAMILIAR])

        assert len(lab.labels("domain")) == 20
    assert before > 0.99
    assert 0 < after < 0.1
