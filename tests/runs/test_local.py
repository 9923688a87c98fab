import pytest

from routelab import LocalClassifier
from routelab.core.errors import ConfigError
from tests.classifiers.fakes import Provider, chat, labelled_prompts, llm, local, router_of

TEXTS = [row["text"] for row in labelled_prompts(300, seed=1)]


def test_only_what_the_model_declines_reaches_the_llm(lab, stock, run, model):
    stock(TEXTS)
    provider, loaded = Provider("chat"), LocalClassifier.load(model)
    run(local(model_path=model), llm(only_if_unset=True), provider=provider, as_routed=True)
    alone = {text: loaded.classify(text) for text in TEXTS}
    declined = {text for text, prediction in alone.items() if prediction.declined}
    assert 20 < len(declined) < 150
    assert sorted(provider.texts) == sorted(declined)
    merged = lab.verdicts(classifiers="merged").set_index("text")["verdict"]
    assert merged.to_dict() == {
        text: "chat" if prediction.declined else prediction.value
        for text, prediction in alone.items()
    }


def test_a_run_in_batches_stores_what_a_router_says_one_by_one(lab, stock, run, model, tmp_path):
    seen = labelled_prompts(2)[1]["text"]
    stock([*TEXTS[:40], TEXTS[0], seen, "signed python bug", "ሰላም ለዓለም"])
    classifier = local(model_path=model, match="signed", where=["messages"], value="chat")
    run(classifier)
    router, rows = router_of(tmp_path, classifier), lab.verdicts()
    for row in rows.itertuples():
        (verdict,) = router.classify(row.text).verdicts
        assert (row.outcome, row.verdict) == (verdict.outcome, verdict.value)
        assert row.confidence == pytest.approx(verdict.confidence)
        assert (row.cost_usd, row.latency_ms >= 0) == (0, True)
    assert len(rows) == 44
    assert [router.classify(text).verdicts[0].in_sample for text in (seen, TEXTS[0])] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("threshold", "vague", "plain"), [(None, False, True), (0, True, True), (1, False, False)]
)
def test_a_config_s_threshold_replaces_the_model_s(model, tmp_path, threshold, vague, plain):
    loaded = LocalClassifier.load(model)
    unsure = min(TEXTS, key=lambda text: loaded.classify(text).confidence)
    fairly_sure = min(
        (text for text in TEXTS if not loaded.classify(text).declined),
        key=lambda text: loaded.classify(text).confidence,
    )
    router = router_of(tmp_path, local(model_path=model, threshold=threshold))
    texts = (unsure, fairly_sure, "ሰላም ለዓለም")
    assert [router.classify(text).is_set("domain") for text in texts] == [vague, plain, False]


def test_a_model_may_be_gated_and_reads_as_it_was_trained(model, tmp_path):
    gated = local(model_path=model, only_if_unset=True, max_input_chars=1)
    router = router_of(tmp_path, llm(), gated, provider=Provider("chat", "poetry"))
    assert [verdict.classifier for verdict in router.classify("one").verdicts] == ["llm"]
    assert router.classify("python bug traceback").values == {"domain": "code"}
    assert router.classify(chat([])).values == {}
    assert any("max_input_chars" in line for line in router.config.advice)


def test_a_wrong_folder_or_axis_is_refused_on_load(model, tmp_path):
    with pytest.raises(ConfigError, match="model_path"):
        router_of(tmp_path, local(model_path="nowhere"))
    with pytest.raises(ConfigError, match="not trained for"):
        router_of(tmp_path, local(model_path=model, axis="difficulty"))


def test_what_is_stored_is_what_serves_under_each_threshold(lab, stock, run, model, tmp_path):
    stock(texts := TEXTS[:60])
    answered = []
    for threshold in (0, None, 1, 0):
        classifier = local(model_path=model, threshold=threshold)
        router = router_of(tmp_path, classifier)
        served = sum(router.classify(text).is_set("domain") for text in texts)
        assert (run(classifier)["items"], run(classifier)["items"]) == (60, 0)
        assert lab.compare().frame["decline_rate"].iloc[0] == pytest.approx(1 - served / 60)
        answered.append(served)
    assert answered[0] > answered[1] > answered[2]


def test_a_stored_answer_is_declined_again_under_the_model_s_own_threshold(model, tmp_path):
    eager, plain = (router_of(tmp_path, local(model_path=model, threshold=at)) for at in (0, None))
    for text in TEXTS[:60]:
        (stored,), (served,) = eager.classify(text).verdicts, plain.classify(text).verdicts
        assert plain.stack.merged[0].under_threshold(stored).outcome == served.outcome
