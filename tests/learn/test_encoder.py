import copy
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from routelab.core.errors import DataError, ModelError
from routelab.learn.cache import cache_folder, embed_cached
from routelab.learn.encoder import Encoder
from routelab.learn.model import LocalModel
from routelab.learn.training import AxisData, train_model


def accuracy(model, test):
    answers = model.classify_batch(test["text"], ["intent"])["intent"]
    return np.mean([it.value for it in answers] == test["label"].to_numpy())


@pytest.mark.slow
def test_the_encoder_lifts_accuracy_on_ten_rows_a_label(banking, banking_model):
    train, test = banking
    plain = train_model(train["text"], {"intent": AxisData(list(train["label"]))}, encoder=None)

    assert accuracy(banking_model, test) >= max(0.85, accuracy(plain.model, test) + 0.03)


def test_every_way_to_classify_gives_the_same_answer(banking, banking_model, tmp_path):
    texts = [*banking[1]["text"][:30], "", "\ud800", "card " * 5000]
    banking_model.save(tmp_path)
    loaded = LocalModel.load(tmp_path)
    batch = banking_model.classify_batch(texts)
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(loaded.classify_axes, texts))

    assert (loaded.version, loaded.preparation) == (banking_model.version, {"max_input_chars": 99})
    for axis, answers in batch.items():
        assert answers == [it[axis] for it in threaded]
    assert batch["intent"] == [loaded.classify(text, "intent") for text in texts]
    assert copy.deepcopy(loaded).classify_axes(texts[-3]) == threaded[-3]


def test_axes_share_one_pass_and_a_quick_answer_takes_none(banking, banking_model, monkeypatch):
    passes, embed = [], banking_model.encoder.embed
    monkeypatch.setattr(banking_model.encoder, "embed", lambda it: passes.append(it) or embed(it))
    texts = [*banking[0]["text"][:20], *banking[1]["text"][:20]]

    quick = [banking_model.classify_quickly(text) for text in texts]
    assert not passes
    full = [banking_model.classify_axes(text) for text in texts]

    assert passes == [text for text, it in zip(texts, quick, strict=True) if it is None]
    assert 0 < len(passes) < len(texts)
    assert all(it in (None, other) for it, other in zip(quick, full, strict=True))


def test_another_subject_is_declined(banking_model):
    for text in ("Write a sonnet about the sea", "How do I reverse a list in Python?"):
        assert banking_model.classify(text, "intent").declined


def test_an_axis_must_be_named_among_several(banking_model):
    with pytest.raises(DataError, match="intent, card"):
        banking_model.classify("my card")
    with pytest.raises(DataError, match='Did you mean "intent"'):
        banking_model.classify("my card", "intnet")


def test_the_encoder_is_left_out_of_a_script_it_cannot_read(encoder):
    rng = np.random.default_rng(0)
    labels = [0, 1] * 100
    texts = ["".join(rng.choice(list(("龘齉爨麤", "饕餮魑魅")[it] + "鬱鑫"), 8)) for it in labels]

    training = train_model(texts, {"topic": AxisData(labels)})

    assert training.model.encoder is None
    assert "left out" in training.reports["topic"].notes[0]


@pytest.mark.slow
def test_unlabelled_traffic_teaches_words_that_no_labelled_row_has(banking, encoder):
    train, test = banking
    labelled = train.groupby("label").head(3)
    texts = [*labelled["text"], *train.drop(labelled.index)["text"]]
    targets = [*labelled["label"], *[None] * (len(train) - len(labelled))]

    def accuracy_of_terms(count):
        model = train_model(texts[:count], {"intent": AxisData(targets[:count])}).model
        assert len(model.seen["intent"]) == len(labelled)
        model.axes["intent"].head = None
        return accuracy(model, test)

    assert accuracy_of_terms(len(texts)) > accuracy_of_terms(len(labelled))


def test_vectors_follow_meaning_and_both_ends_of_a_long_text(encoder):
    cat, kitten, tax = map(encoder.embed, ("a small cat", "a little kitten", "income tax law"))
    padding = "and so on " * 2000

    assert cat @ kitten > cat @ tax + 0.2
    assert encoder.embed(padding + "a small cat") @ cat > encoder.embed(padding + "tax") @ cat
    together = encoder.embed_all(["a small cat", "income tax law"], exact=False)
    assert min(together[0] @ cat, together[1] @ tax) > 0.97


def test_the_cache_is_private_holds_no_text_and_saves_the_pass(encoder, monkeypatch, tmp_path):
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path))
    first = embed_cached(encoder, ["my secret prompt"], print)
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "_run", None)
        assert np.array_equal(embed_cached(encoder, ["my secret prompt"], print), first)

    (file,) = cache_folder().iterdir()
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700
    assert b"secret" not in file.read_bytes()
    file.write_text("not a database at all")
    assert np.array_equal(embed_cached(encoder, ["my secret prompt"], print), first)


def test_an_encoder_loads_from_a_folder(encoder, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(encoder.tokenizer)
    (tmp_path / "model.onnx").write_bytes(encoder.graph)
    assert np.array_equal(Encoder.find(tmp_path).embed("hello"), encoder.embed("hello"))

    (tmp_path / "model.onnx").write_text("not a graph")
    with pytest.raises(ModelError, match="cannot be run"):
        Encoder.find(tmp_path)
