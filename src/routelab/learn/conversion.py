"""Converts a sentence-transformers model with safetensors weights into an int8 ONNX graph.

The graph is written out here and filled with the model's weights, which needs `onnx` and no torch.
It takes no attention mask, since `Encoder` never pads a text.
"""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.core.errors import ModelError

WEIGHTS_FILE = "model.safetensors"
SOURCE_FILES = (
    "config.json",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer.json",
    WEIGHTS_FILE,
)
_RECIPE = "int8 in blocks, 1"
"""Part of a converted graph's cache key. Change it whenever the graph changes."""

_BERT_PARTS = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
)
_MPNET_PARTS = (
    *("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    *("attention.attn.o", "attention.LayerNorm"),
)
_ATTENTION_PARTS = {
    "bert": _BERT_PARTS,
    "roberta": _BERT_PARTS,
    "xlm-roberta": _BERT_PARTS,
    "mpnet": _MPNET_PARTS,
}
"""By architecture, a layer's names for its query, key, value, output and normalisation."""
_MEAN, _FIRST_TOKEN = "mean", "cls"
_E5_NAME = re.compile(r"(?:^|[/-])e5-(?:small|base|large)(?:-v2)?$")
_MAX_RELATIVE_DISTANCE = 128
_BLOCK_SIZE = 128
_RUNTIME_DOMAIN = "com.microsoft"
_OPSETS, _IR_VERSION = {"": 20, _RUNTIME_DOMAIN: 1}, 9


@dataclass(frozen=True)
class Source:
    """A model that can be converted."""

    folder: Path
    config: Mapping[str, Any]
    pooling: str
    prefix: str
    """What the model was trained to find before each text."""


def _read_source(name: str, folder: Path) -> Source:
    """Read a model's settings, and refuse any that the graph would get wrong."""

    def read(file: str) -> Any:
        try:
            return json.loads((folder / file).read_bytes()) if (folder / file).is_file() else {}
        except ValueError as error:
            raise ModelError(f'The encoder "{name}" has a damaged {file}: {error}') from None

    config, settings = read("config.json"), read("config_sentence_transformers.json")
    modules = {module["type"].rpartition(".")[2] for module in read("modules.json")}
    pooling = _pooling_of(read("1_Pooling/config.json"))
    prefix = settings.get("prompts", {}).get(settings.get("default_prompt_name"))
    checks = {
        "architecture": (config.get("model_type"), tuple(_ATTENTION_PARTS)),
        "activation": (config.get("hidden_act"), ("gelu",)),
        "position embedding": (config.get("position_embedding_type", "absolute"), ("absolute",)),
        "pooling": (pooling, (_MEAN, _FIRST_TOKEN)),
        "last module": (
            min(modules - {"Transformer", "Pooling"}, default="Pooling"),
            ("Pooling", "Normalize"),
        ),
        "do_lower_case": (read("sentence_bert_config.json").get("do_lower_case", False), (False,)),
        "include_prompt": (
            not prefix or read("1_Pooling/config.json").get("include_prompt", True),
            (True,),
        ),
    }
    for what, (found, supported) in checks.items():
        if found not in supported:
            raise ModelError(
                f'The encoder "{name}" cannot be converted: its {what} is {found}, not '
                f"{' or '.join(map(str, supported))}. Export it to ONNX and give that folder."
            )
    return Source(folder, config, pooling, prefix or _undeclared_prefix(name))


def cache_key(name: str, folder: Path) -> str:
    """A hash of all that the converted graph depends on."""
    digest = hashlib.sha256(f"{_RECIPE} {_undeclared_prefix(name)}".encode())
    for file in filter(Path.is_file, map(folder.joinpath, SOURCE_FILES)):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:24]


def convert(name: str, folder: Path, target: Path) -> None:
    """Write the int8 graph to the file `target`."""
    source = _read_source(name, folder)
    try:
        graph = _build_graph(source)
    except ImportError:
        raise ModelError(
            f'The encoder "{name}" has no ONNX graph. To have it converted, run: '
            'pip install "routelab[convert]"'
        ) from None
    except Exception as error:  # Neither safetensors nor tokenizers has a base class for errors.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f'The encoder "{name}" cannot be converted: {cause}') from None
    target.write_bytes(graph)


def _build_graph(source: Source) -> bytes:
    """The serialised ONNX model."""
    from onnx import TensorProto, helper

    graph = _Graph(source)
    hidden, positions = graph.embeddings()
    bias = graph.relative_bias(positions) if source.config["model_type"] == "mpnet" else None
    n_layers = source.config["num_hidden_layers"]
    for layer in range(n_layers):
        # `Encoder` finds the inner layers by the names that they have in an exported BERT.
        inner_name = f"/encoder/layer.{layer}/output/LayerNorm/Add_1_output_0"
        name = inner_name if layer < n_layers - 1 else "last_hidden_state"
        hidden = graph.layer(f"encoder.layer.{layer}", hidden, bias, name)
    if source.pooling == _FIRST_TOKEN:
        hidden = graph.add("Gather", hidden, np.array(0), axis=1)
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "tokens"])]
    outputs = [helper.make_tensor_value_info(hidden, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "encoder", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )
    return bytes(model.SerializeToString())


class _Graph:
    """Collects nodes. Each method adds some, and returns the name of their result."""

    def __init__(self, source: Source) -> None:
        from safetensors.numpy import load_file

        self._source, self._config = source, source.config
        # A model saved with a head has its encoder's weights under the architecture's name.
        self._weights = {
            re.sub(r"^(bert|roberta|mpnet)\.", "", name): weights.astype(np.float32, copy=False)
            for name, weights in load_file(source.folder / WEIGHTS_FILE).items()
        }
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(
        self, operator: str, *inputs: str | NDArray[Any], name: str = "", **options: Any
    ) -> str:
        from onnx import helper, numpy_helper

        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"constant{len(self.constants)}")
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, names[-1]))
        node = f"{operator}{len(self.nodes)}"
        output = name or f"{node}_output"
        self.nodes.append(helper.make_node(operator, names, [output], node, **options))
        return output

    def embeddings(self) -> tuple[str, str]:
        """The input of the first layer, and each token's position.

        The prefix's tokens come last but have the first positions. Attention cannot tell the
        difference, and the text's opening stays where `Encoder` reads it.
        """
        from onnx import TensorProto
        from tokenizers import Tokenizer

        config, weights, ids = self._config, self._weights, "input_ids"
        tokenizer = Tokenizer.from_file(str(self._source.folder / "tokenizer.json")).compile()
        prefix = tokenizer.encode(
            self._source.prefix.strip(), add_special_tokens=False, padding=None, truncation=None
        ).ids
        first = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        table = weights["embeddings.position_embeddings.weight"][first:]
        if (types := weights.get("embeddings.token_type_embeddings.weight")) is not None:
            table = table + types[0]
        of_prefix = np.arange(1, 1 + len(prefix))
        of_text = np.delete(np.arange(len(table)), of_prefix)
        positions = self.add("Slice", of_text, np.array([0]), self.add("Shape", ids, start=1))
        if prefix:
            shape = self.add("Concat", self.add("Shape", ids, end=1), np.array([1]), axis=0)
            ids = self.add("Concat", ids, self.add("Expand", np.array([prefix]), shape), axis=1)
            positions = self.add("Concat", positions, of_prefix, axis=0)
        vectors, scales = _quantise(weights["embeddings.word_embeddings.weight"])
        words = self.add("Cast", self.add("Gather", vectors, ids), to=TensorProto.FLOAT)
        words = self.add("Mul", words, self.add("Gather", scales, ids))
        places = self.add("Gather", table, positions)
        return self._normalise("embeddings.LayerNorm", words, places), positions

    def relative_bias(self, positions: str) -> str:
        """MPNet's addition to the attention scores, by head, for each pair of positions."""
        table = self._weights["encoder.relative_attention_bias.weight"]
        longest, half = self._config["max_position_embeddings"], len(table) // 2
        offsets = np.arange(-longest, longest + 1)
        distance, exact = np.abs(offsets), half // 2
        # Near distances have a bucket each, and far ones share buckets on a log scale.
        scale = np.log2(np.maximum(distance, 1) / exact) / np.log2(_MAX_RELATIVE_DISTANCE / exact)
        far = np.minimum(exact + (scale * (half - exact)).astype(int), half - 1)
        buckets = np.where(distance < exact, distance, far) + half * (offsets > 0)
        pairs = self.add("Sub", positions, self.add("Unsqueeze", positions, np.array([1])))
        bias = self.add("Gather", table[buckets], self.add("Add", pairs, np.array(longest)))
        return self.add("Transpose", bias, perm=[2, 0, 1])

    def layer(self, layer: str, hidden: str, bias: str | None, name: str) -> str:
        parts = _ATTENTION_PARTS[self._config["model_type"]]
        query, key, value, output, norm = (f"{layer}.{part}" for part in parts)
        width, n_heads = self._config["hidden_size"], self._config["num_attention_heads"]

        def by_head(part: str, order: list[int]) -> str:
            shape = np.array([0, 0, n_heads, width // n_heads])
            split = self.add("Reshape", self._dense(part, hidden), shape)
            return self.add("Transpose", split, perm=order)

        scores = self.add("MatMul", by_head(query, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1]))
        scores = self.add("Mul", scores, np.array((width // n_heads) ** -0.5, dtype=np.float32))
        attention = self.add("Softmax", self.add("Add", scores, bias) if bias else scores)
        mixed = self.add("MatMul", attention, by_head(value, [0, 2, 1, 3]))
        mixed = self.add("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.add("Reshape", mixed, np.array([0, 0, width]))
        attended = self._normalise(norm, self._dense(output, mixed), hidden)
        wide = self.add("Gelu", self._dense(f"{layer}.intermediate.dense", attended))
        narrow = self._dense(f"{layer}.output.dense", wide)
        return self._normalise(f"{layer}.output.LayerNorm", narrow, attended, name)

    def _dense(self, part: str, value: str) -> str:
        """A linear layer in int8, with a scale for each block of a token's activations.

        One scale for a whole text would let MPNet's few huge activations drown the others.
        """
        weights = self._weights[f"{part}.weight"]
        n_out, n_in = weights.shape
        block_size = math.gcd(n_in, _BLOCK_SIZE)
        blocks, scales = _quantise(weights.reshape(n_out, -1, block_size))
        product = self.add(
            "MatMulNBits",
            value,
            (blocks.astype(np.int16) + 128).astype(np.uint8),  # Its zero point is 128.
            scales[..., 0],
            domain=_RUNTIME_DOMAIN,
            K=n_in,
            N=n_out,
            bits=8,
            block_size=block_size,
            accuracy_level=4,  # The activations are int8 too.
        )
        return self.add("Add", product, self._weights[f"{part}.bias"])

    def _normalise(self, part: str, value: str, residual: str, name: str = "") -> str:
        return self.add(
            "LayerNormalization",
            self.add("Add", value, residual),
            self._weights[f"{part}.weight"],
            self._weights[f"{part}.bias"],
            name=name,
            epsilon=self._config["layer_norm_eps"],
        )


def _quantise(weights: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Integers, and for each vector along the last dimension the scale that restores it."""
    scales = np.abs(weights).max(axis=-1, keepdims=True) / 127 + 1e-12
    return np.rint(weights / scales).astype(np.int8), scales


def _undeclared_prefix(name: str) -> str:
    """E5 models need a prefix, but say so only in their model cards."""
    return "query: " if _E5_NAME.search(name) else ""


def _pooling_of(settings: Mapping[str, Any]) -> str:
    """Older models have a flag for each mode, such as `pooling_mode_mean_tokens`."""
    flags = [
        re.sub(r"^pooling_mode_|_tokens?$", "", key)
        for key, is_set in settings.items()
        if key.startswith("pooling_mode_") and is_set
    ]
    return str(settings.get("pooling_mode") or " and ".join(flags) or _MEAN)
