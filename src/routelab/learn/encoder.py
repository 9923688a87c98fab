"""A sentence encoder on onnxruntime, found by hub name or folder."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from routelab.core.errors import ModelError
from routelab.learn.arrays import Floats

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
_GRAPH_PLACES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", GRAPH_FILE)

_HEAD_TOKENS = 64
_TAIL_TOKENS = 32
_CHARS_PER_TOKEN = 12
_MOST_THREADS = 8


class Encoder:
    """Turns a text into a unit vector. One instance serves any number of threads."""

    def __init__(self, name: str, graph: bytes, tokenizer: bytes) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self.name, self.graph, self.tokenizer = name, graph, tokenizer
        digest = hashlib.sha256(f"{_HEAD_TOKENS} {_TAIL_TOKENS}".encode() + tokenizer)
        digest.update(graph)
        self.fingerprint = digest.hexdigest()[:24]

        options = onnxruntime.SessionOptions()
        # A server's cores belong to its other requests, and training runs texts in parallel.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._tokenizer = Tokenizer.from_str(tokenizer.decode()).compile()
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            self._inputs = [it.name for it in self._session.get_inputs()]
            self._output = [self._session.get_outputs()[0].name]
            self.width = len(self.embed("a first text"))
        except Exception as error:  # Neither library has a base class for its errors.
            raise ModelError(f'The encoder "{name}" cannot be run: {_first_line(error)}') from None

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn copies fitted estimators between processes, which a session cannot do.
        return Encoder, (self.name, self.graph, self.tokenizer)

    @classmethod
    def find(cls, name: str | os.PathLike[str]) -> "Encoder":
        """Loads the encoder in a folder, else the one of that name on the Hugging Face hub."""
        folder = Path(name).expanduser()
        try:
            graph, tokenizer = _in_folder(folder) if folder.is_dir() else _on_hub(str(name))
            shown = folder.resolve().name if folder.is_dir() else str(name)
            return cls(shown, graph.read_bytes(), tokenizer.read_bytes())
        except OSError as error:
            raise ModelError(f'The encoder "{name}" cannot be read: {error}') from None

    def embed(self, text: str) -> Floats:
        ids = np.array([self._token_ids(text)], dtype=np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(self._output, {it: offered[it] for it in self._inputs})[0][0]
        vector: Floats = (states.sum(axis=0) if states.ndim == 2 else states).astype(np.float32)
        vector /= np.sqrt(vector @ vector) or 1.0
        return vector

    def embed_all(self, texts: Sequence[str]) -> Floats:
        # An int8 graph scales its activations over the whole batch, so a batched text would get
        # another vector than it gets alone at serving time. Threads give the speed instead.
        vectors = np.empty((len(texts), self.width), dtype=np.float32)
        pool = ThreadPoolExecutor(_thread_count())
        try:
            for row, vector in enumerate(pool.map(self.embed, texts)):
                vectors[row] = vector
        finally:
            pool.shutdown(cancel_futures=True)
        return vectors

    def _token_ids(self, text: str) -> list[int]:
        head, tail = _HEAD_TOKENS * _CHARS_PER_TOKEN, _TAIL_TOKENS * _CHARS_PER_TOKEN
        if len(text) > head + tail:
            text = f"{text[:head]} {text[-tail:]}"
        text = text.encode("utf-8", "replace").decode()  # The tokenizer refuses lone surrogates.
        ids: list[int] = self._tokenizer.encode(text, padding=None, truncation=None).ids
        if len(ids) > _HEAD_TOKENS + _TAIL_TOKENS:
            return ids[:_HEAD_TOKENS] + ids[-_TAIL_TOKENS:]
        return ids


def _in_folder(folder: Path) -> tuple[Path, Path]:
    graph = next((folder / it for it in _GRAPH_PLACES if (folder / it).is_file()), None)
    if graph is None or not (folder / TOKENIZER_FILE).is_file():
        raise ModelError(
            f"The encoder folder {folder} needs {TOKENIZER_FILE} and one of: "
            f"{', '.join(_GRAPH_PLACES)}."
        )
    return graph, folder / TOKENIZER_FILE


def _on_hub(name: str) -> tuple[Path, Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        # A copy on disk is used without asking the hub, so training works offline.
        tokenizer = try_to_load_from_cache(name, TOKENIZER_FILE)
        for place in _GRAPH_PLACES:
            graph = try_to_load_from_cache(name, place)
            if isinstance(graph, str) and isinstance(tokenizer, str):
                return Path(graph), Path(tokenizer)
        downloaded = Path(hf_hub_download(name, TOKENIZER_FILE))
        for place in _GRAPH_PLACES:
            try:
                return Path(hf_hub_download(name, place)), downloaded
            except RemoteEntryNotFoundError:
                continue
    except Exception as error:  # The hub client passes on its HTTP library's errors too.
        raise ModelError(
            f'The encoder "{name}" is not a folder and cannot be downloaded: {_first_line(error)}'
        ) from None
    raise ModelError(f'The encoder "{name}" has no ONNX graph at: {", ".join(_GRAPH_PLACES)}.')


def _thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
