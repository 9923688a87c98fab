"""A sentence encoder on onnxruntime, found by hub name or folder."""

import hashlib
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from routelab.core.errors import ModelError
from routelab.core.files import replacing
from routelab.learn import conversion
from routelab.learn.arrays import Floats
from routelab.learn.cache import cache_folder

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT_ENCODER: "751bff37182d3f1213fa05d7196b954e230abad9"}

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
_GRAPH_PLACES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", GRAPH_FILE)

_HEAD_TOKENS = 64
_TAIL_TOKENS = 32
MOST_TOKENS = _HEAD_TOKENS + _TAIL_TOKENS
_CHARS_PER_TOKEN = 12
_OPENING_TOKENS = 4
_MOST_THREADS = 8
_TOKENS_PER_PASS = 192
_RECIPE = f"ends {_HEAD_TOKENS} {_TAIL_TOKENS}, two layers, shared passes"
_LAYER_OUTPUT = re.compile(rb"/encoder/layer\.\d+/output/LayerNorm/Add_1_output_0")


class Encoder:
    """Turns a text into a unit vector for its topic, followed by one for its opening words.

    The opening tells a question from an order, which a mean over all tokens blurs. One instance
    serves any number of threads.
    """

    def __init__(self, name: str, graph: bytes, tokenizer: bytes) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self.name, self.graph, self.tokenizer = name, graph, tokenizer
        digest = hashlib.sha256(_RECIPE.encode() + tokenizer)
        digest.update(graph)
        self.fingerprint = digest.hexdigest()[:24]

        options = onnxruntime.SessionOptions()
        # A server's cores belong to its other requests, and training runs texts in parallel.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._tokenizer = Tokenizer.from_str(tokenizer.decode()).compile()
            inner = _inner_layer(graph)
            runnable = graph + _as_output(inner) if inner else graph
            self._session = onnxruntime.InferenceSession(
                runnable, options, ["CPUExecutionProvider"]
            )
            self._inputs = [given.name for given in self._session.get_inputs()]
            self._outputs = [self._session.get_outputs()[0].name, *filter(None, [inner])]
            topic, opening = self._pool([self._token_ids("a first text")])
            self.topic_width, self.width = topic.shape[1], topic.shape[1] + opening.shape[1]
        except Exception as error:  # Neither library has a base class for its errors.
            raise ModelError(f'The encoder "{name}" cannot be run: {_first_line(error)}') from None

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn copies fitted estimators between processes, which a session cannot do.
        return Encoder, (self.name, self.graph, self.tokenizer)

    @classmethod
    def find(cls, name: str | os.PathLike[str]) -> "Encoder":
        """Load the encoder in a folder, or else the one of that name on the Hugging Face hub."""
        folder = Path(name).expanduser()
        try:
            shown = folder.resolve().name if folder.is_dir() else str(name)
            graph, tokenizer = _in_folder(shown, folder) if folder.is_dir() else _on_hub(shown)
            return cls(shown, graph.read_bytes(), tokenizer.read_bytes())
        except OSError as error:
            raise ModelError(f'The encoder "{name}" cannot be read: {error}') from None

    def embed(self, text: str) -> Floats:
        vector: Floats = self._run([self._token_ids(text)])[0]
        return vector

    def embed_all(self, texts: Sequence[str], *, exact: bool = True) -> Floats:
        """What `embed` gives each text, using every core.

        Without `exact`, texts of one length share a pass, which is up to three times as fast. An
        int8 graph scales its activations over the whole pass, so the vectors then differ a little.
        """
        tokens = [self._token_ids(text) for text in texts]
        by_length: dict[int, list[int]] = {}
        for row, ids in enumerate(tokens):
            by_length.setdefault(len(ids), []).append(row)
        passes = []
        for length, rows in by_length.items():
            size = 1 if exact else max(_TOKENS_PER_PASS // max(length, 1), 1)
            passes += [rows[start : start + size] for start in range(0, len(rows), size)]
        vectors = np.empty((len(texts), self.width), dtype=np.float32)
        pool = ThreadPoolExecutor(_thread_count())
        try:
            results = pool.map(self._run, ([tokens[row] for row in rows] for rows in passes))
            for rows, result in zip(passes, results, strict=True):
                vectors[rows] = result
        finally:
            pool.shutdown(cancel_futures=True)
        return vectors

    def _run(self, tokens: list[list[int]]) -> Floats:
        return np.hstack(self._pool(tokens))

    def _pool(self, tokens: list[list[int]]) -> tuple[Floats, Floats]:
        ids = np.array(tokens, dtype=np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        layers = self._session.run(self._outputs, {name: offered[name] for name in self._inputs})
        pooled = [_unit(layer.sum(axis=1) if layer.ndim == 3 else layer) for layer in layers]
        topic = _unit(np.sum(pooled, axis=0, dtype=np.float32))
        if layers[-1].ndim != 3:  # The graph pools by itself.
            return topic, topic[:, :0]
        return topic, _unit(layers[-1][:, 1 : 1 + _OPENING_TOKENS].sum(axis=1, dtype=np.float32))

    def _token_ids(self, text: str) -> list[int]:
        head, tail = _HEAD_TOKENS * _CHARS_PER_TOKEN, _TAIL_TOKENS * _CHARS_PER_TOKEN
        if len(text) > head + tail:
            text = f"{text[:head]} {text[-tail:]}"
        text = text.encode("utf-8", "replace").decode()  # The tokenizer refuses lone surrogates.
        ids: list[int] = self._tokenizer.encode(text, padding=None, truncation=None).ids
        if len(ids) > MOST_TOKENS:
            return ids[:_HEAD_TOKENS] + ids[-_TAIL_TOKENS:]
        return ids


def _unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.sqrt((vectors * vectors).sum(axis=1, keepdims=True) + 1e-12)
    return scaled


def _inner_layer(graph: bytes) -> str | None:
    """In an exported BERT, the layer two below the top.

    The top layer is tuned to keep a text's topic. This one still holds its phrasing, which tells
    a question from an order, and reading it costs nothing.
    """
    layers = sorted(set(_LAYER_OUTPUT.findall(graph)), key=lambda name: (len(name), name))
    # The top layer's output goes by another name, so the last of these is one below it.
    return layers[-2].decode() if len(layers) >= 4 else None


def _as_output(name: str) -> bytes:
    """Protobuf for `graph { output { name } }`, which appended to a model adds that output."""
    message = name.encode()
    for field in (1, 12, 7):
        message = bytes([field << 3 | 2, len(message)]) + message
    return message


def _graph_for(name: str, folder: Path) -> Path | None:
    """The folder's own graph, or else the place in the cache for the one made from its weights."""
    if not (folder / TOKENIZER_FILE).is_file():
        return None
    own = next(filter(Path.is_file, map(folder.joinpath, _GRAPH_PLACES)), None)
    if own or not (folder / conversion.WEIGHTS_FILE).is_file():
        return own
    return cache_folder("encoders") / f"{conversion.cache_key(name, folder)}.onnx"


def _in_folder(name: str, folder: Path) -> tuple[Path, Path]:
    if (graph := _graph_for(name, folder)) is None:
        raise ModelError(
            f'The encoder "{name}" needs {TOKENIZER_FILE} and one of: '
            f"{', '.join(_GRAPH_PLACES)}, {conversion.WEIGHTS_FILE}."
        )
    if not graph.is_file():
        graph.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(graph, error=ModelError) as draft:
            conversion.convert(name, folder, draft)
    return graph, folder / TOKENIZER_FILE


def _on_hub(name: str) -> tuple[Path, Path]:
    from huggingface_hub import list_repo_files, snapshot_download, try_to_load_from_cache

    revision = _REVISIONS.get(name)
    try:
        # A copy on disk is used without asking the hub, so training works offline.
        if isinstance(
            cached := try_to_load_from_cache(name, TOKENIZER_FILE, revision=revision), str
        ):
            graph = _graph_for(name, Path(cached).parent)
            if graph and graph.is_file():
                return graph, Path(cached)
        offered = list_repo_files(name, revision=revision)
        graphs = [place for place in _GRAPH_PLACES if place in offered]
        wanted = [TOKENIZER_FILE, *(graphs[:1] or conversion.SOURCE_FILES)]
        folder = snapshot_download(name, revision=revision, allow_patterns=wanted)
    except Exception as error:  # The hub client passes on its HTTP library's errors too.
        raise ModelError(
            f'The encoder "{name}" is not a folder and cannot be downloaded: {_first_line(error)}'
        ) from None
    return _in_folder(name, Path(folder))


def _thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
