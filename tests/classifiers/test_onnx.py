import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

from routelab import LocalClassifier
from routelab.core.errors import ConfigError
from routelab.core.verdict import Outcome
from tests.config.dialects.upstream import Upstream, decision, leaf, semantic

WORDS = ["[UNK]", "hello", "password"]
LOGITS = np.array([[0, 0], [1, 0], [0, 2]], dtype=np.float32)


def export(folder, place="model.onnx", **settings):
    """A model whose logits are the sum of its words' rows."""
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["rows"]),
            helper.make_node("ReduceSum", ["rows", "axes"], ["logits"], keepdims=0),
        ],
        "sum",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
            for name in ("input_ids", "attention_mask")
        ],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(LOGITS, "table"), numpy_helper.from_array(np.array([1]), "axes")],
    )
    (folder / place).parent.mkdir(parents=True, exist_ok=True)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / place)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps({"id2label": {0: "ham", 1: "spam"}} | settings))


def load(folder, **options):
    entry = {"name": "it", "type": "local", "config": {"model_path": "head", **options}}
    return Upstream().router(folder, {"classifiers": [entry]})


@pytest.mark.parametrize("place", ["model.onnx", "onnx/model.onnx"])
def test_probabilities_are_the_softmax_of_the_logits(tmp_path, place):
    export(tmp_path / "head", place)
    (verdict,) = load(tmp_path).classify("hello password password x").verdicts
    assert (verdict.value, verdict.cost_usd) == ("spam", 0)
    assert list(verdict.probabilities.values()) == pytest.approx(softmax([1, 4]))


def test_labels_name_the_classes_in_order_and_are_part_of_the_version(tmp_path):
    export(tmp_path / "head")
    renamed, swapped = load(tmp_path, labels=["OK", "BAD"]), load(tmp_path, labels=["spam", "ham"])
    verdicts = [it.classify("password").verdicts[0] for it in (renamed, swapped)]
    assert [it.value for it in verdicts] == ["BAD", "ham"]
    assert verdicts[0].version != verdicts[1].version
    assert "another order" in swapped.config.advice[0]


def test_a_long_text_is_cut_to_what_the_model_takes(tmp_path):
    export(tmp_path / "head", max_position_embeddings=4)
    (verdict,) = load(tmp_path).classify("hello   " * 10_000).verdicts
    assert verdict.confidence == pytest.approx(softmax([4, 0])[0])


def test_folders_that_cannot_serve_are_refused(tmp_path):
    export(tmp_path / "head")
    with pytest.raises(ConfigError, match="labels must name the model's 2 classes"):
        load(tmp_path, labels=["a", "b", "c"])
    export(tmp_path / "head", problem_type="multi_label_classification")
    with pytest.raises(ConfigError, match="multi-label"):
        load(tmp_path)
    (tmp_path / "head/model.onnx").write_text("not a graph")
    with pytest.raises(ConfigError, match=r"router.yaml:\d+: .*model_path cannot be loaded"):
        load(tmp_path)


def test_without_its_folder_it_loads_says_so_and_fails(tmp_path):
    router = load(tmp_path, labels=["a", "b"])
    assert "fails on every request" in router.config.advice[0]
    assert router.classify("hello").verdicts[0].outcome is Outcome.FAILED


@pytest.mark.parametrize("trained_here", [False, True])
@pytest.mark.slow
def test_a_local_signal_routes_with_no_call(tmp_path, trained_here):
    if trained_here:
        texts = [f"{word} {word} {n}" for word in ("hello", "password") for n in range(15)]
        LocalClassifier().fit(texts, ["OK"] * 15 + ["BAD"] * 15).save(tmp_path / "head")
    else:
        export(tmp_path / "head")
    config, host = semantic(decision("bad", leaf("spam", "BAD"))), Upstream()
    signal = {"name": "spam", "type": "local", "model_path": "head", "labels": ["OK", "BAD"]}
    config["routing"]["signals"]["classifiers"].append(signal)
    router = host.router(tmp_path, config)
    assert [router.route(f"{it} {it} 1").model for it in ("password", "hello")] == ["a", "default"]
    assert not host.requests
