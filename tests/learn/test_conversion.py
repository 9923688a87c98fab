import json
import stat
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from routelab.core.errors import ModelError
from routelab.learn.cache import cache_folder
from routelab.learn.encoder import Encoder
from routelab.learn.languages import MULTILINGUAL_ENCODER, is_foreign
from routelab.learn.model import LocalModel
from routelab.learn.training import AxisData, train_model

WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "query", ":", *"abcdefgh"]
WIDTH, HEADS, LAYERS = 32, 4, 5
TEXT = "a b c d e f g h h g f e d c b a a c e g"
PARTS = {
    "bert": ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"],
    "mpnet": ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"],
}
PARTS["roberta"] = PARTS["bert"]


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / "cache"))


def write_model(folder, kind="bert", pooling="mean_tokens"):
    """A tiny sentence-transformers model with random weights, which are returned."""
    rng = np.random.default_rng(0)
    weights = {
        "embeddings.word_embeddings.weight": rng.normal(size=(len(WORDS), WIDTH)),
        "embeddings.position_embeddings.weight": rng.normal(size=(128, WIDTH)),
    }
    if kind == "mpnet":
        weights["encoder.relative_attention_bias.weight"] = rng.normal(size=(32, HEADS))
    else:
        weights["embeddings.token_type_embeddings.weight"] = rng.normal(size=(2, WIDTH))
    parts = [f"attention.{part}" for part in PARTS[kind]]
    parts += ["intermediate.dense", "output.dense", "output.LayerNorm"]
    for part in [
        "embeddings.LayerNorm",
        *(f"encoder.layer.{n}.{part}" for n in range(LAYERS) for part in parts),
    ]:
        is_norm = part.endswith("Norm")
        weights[f"{part}.weight"] = rng.normal(is_norm, 0.15, WIDTH if is_norm else (WIDTH, WIDTH))
        weights[f"{part}.bias"] = rng.normal(0, 0.1, WIDTH)
    (folder / "1_Pooling").mkdir(parents=True)
    save_file(
        {name: array.astype("f4") for name, array in weights.items()}, folder / "model.safetensors"
    )
    config = {"model_type": kind, "hidden_act": "gelu", "hidden_size": WIDTH, "pad_token_id": 1}
    config |= {"num_attention_heads": HEADS, "num_hidden_layers": LAYERS}
    config |= {"layer_norm_eps": 1e-5, "max_position_embeddings": 128}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 0], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: number for number, word in enumerate(WORDS)},
        },
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return weights


def hidden_states(weights, kind, text):
    """Each layer's output, computed plainly in NumPy."""

    def dense(part, x):
        return x @ weights[f"{part}.weight"].T + weights[f"{part}.bias"]

    def norm(part, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * weights[f"{part}.weight"] + weights[f"{part}.bias"]

    def bucket(offset):
        starts = [*range(9), 12, 16, 23, 32, 46, 64, 91]
        return sum(abs(offset) >= start for start in starts) - 1 + 16 * (offset > 0)

    ids = [0, *map(WORDS.index, text.split()), 2]
    places = np.arange(len(ids))
    x = weights["embeddings.word_embeddings.weight"][ids]
    x = x + weights["embeddings.position_embeddings.weight"][places + 2 * (kind != "bert")]
    bias = np.zeros((len(ids), len(ids), HEADS))
    if kind == "mpnet":
        bias = weights["encoder.relative_attention_bias.weight"][bucket(places - places[:, None])]
    else:
        x = x + weights["embeddings.token_type_embeddings.weight"][0]
    states = [norm("embeddings.LayerNorm", x)]
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        x, names = states[-1], [f"{layer}.attention.{part}" for part in PARTS[kind]]
        heads = zip(*(np.hsplit(dense(name, x), HEADS) for name in names[:3]), strict=True)
        mixed = [
            softmax(query @ key.T / np.sqrt(WIDTH / HEADS) + bias[..., head], axis=1) @ value
            for head, (query, key, value) in enumerate(heads)
        ]
        x = norm(names[4], x + dense(names[3], np.hstack(mixed)))
        wide = dense(f"{layer}.intermediate.dense", x)
        narrow = dense(f"{layer}.output.dense", wide * (1 + erf(wide / np.sqrt(2))) / 2)
        states.append(norm(f"{layer}.output.LayerNorm", x + narrow))
    return states


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("name", "kind", "pooling", "prefix"),
    [
        ("tiny", "bert", "mean_tokens", ""),
        ("tiny", "bert", "cls_token", ""),
        ("tiny", "roberta", "mean_tokens", ""),
        ("tiny", "mpnet", "mean_tokens", ""),
        ("e5-small", "bert", "mean_tokens", "query : "),
    ],
)
def test_the_graph_computes_what_the_model_does(tmp_path, name, kind, pooling, prefix):
    folder = tmp_path / name
    states = hidden_states(write_model(folder, kind, pooling), kind, prefix + TEXT)
    top, inner = states[-1][0] if pooling == "cls_token" else states[-1].mean(0), states[-3]
    opening = inner[1 + len(prefix.split()) :][:4].sum(0)
    expected = np.hstack([unit(unit(top) + unit(inner.mean(0))), unit(opening)])

    encoder = Encoder.find(folder)

    assert encoder.embed(TEXT) == pytest.approx(expected, abs=0.015)
    together = encoder.embed_all([TEXT, TEXT[::-1]], exact=False)
    assert together[0] == pytest.approx(expected, abs=0.015)


def test_a_model_is_converted_once_and_only_that_needs_the_extra(tmp_path, monkeypatch):
    write_model(tmp_path / "tiny")
    write_model(tmp_path / "other", "mpnet")
    model = train_model(["a b", "g h"] * 5, {"x": AxisData(["p", "q"] * 5)}, encoder=None).model
    model.encoder = Encoder.find(tmp_path / "tiny")
    model.save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "onnx", None)

    assert Encoder.find(tmp_path / "tiny").fingerprint == model.encoder.fingerprint
    with pytest.raises(ModelError, match=r'pip install "routelab\[convert\]"'):
        Encoder.find(tmp_path / "other")
    (graph,) = cache_folder("encoders").iterdir()
    assert stat.S_IMODE(graph.stat().st_mode) == 0o600
    graph.unlink()
    loaded = LocalModel.load(tmp_path / "model")
    assert np.array_equal(loaded.encoder.embed(TEXT), model.encoder.embed(TEXT))


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("config.json", '{"model_type": "t5"}', "architecture is t5"),
        ("config.json", "{", "damaged config.json"),
        ("1_Pooling/config.json", '{"pooling_mode_max_tokens": true}', "pooling is max"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "module is Dense"),
        ("model.safetensors", "not weights", "cannot be converted"),
    ],
)
def test_a_model_that_would_come_out_wrong_is_refused(tmp_path, file, contents, message):
    write_model(tmp_path / "tiny")
    (tmp_path / "tiny" / file).write_text(contents)

    with pytest.raises(ModelError, match=message):
        Encoder.find(tmp_path / "tiny")


def test_other_languages_are_told_from_english_and_code():
    foreign = [
        "¿Dónde está mi tarjeta?",
        "Wie ist das Wetter",
        "Напиши функцию на Python",
        "写一首诗",
    ]
    english = ["Where is my card?", "del cache[key]  # why is this slow", "a café in the city", ""]

    assert list(map(is_foreign, foreign + english)) == [True] * 4 + [False] * 4


@pytest.mark.slow
def test_training_advises_a_multilingual_encoder_only_for_foreign_traffic(encoder):
    def notes(*texts):
        return " ".join(train_model(texts * 3, {"x": AxisData(["p", "q"] * 3)}).notes)

    assert MULTILINGUAL_ENCODER in notes("Wie ist das Wetter", "Where is my card?")
    assert not notes("How is the weather", "Where is my card?")
