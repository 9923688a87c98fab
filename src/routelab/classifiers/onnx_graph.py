"""A sequence classifier exported to ONNX, as Hugging Face lays it out in a folder."""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from routelab.core.errors import ModelError

MAX_TOKENS = 512
_MOST_CHARS_PER_TOKEN = 32
_ROBERTA_RESERVED_POSITIONS = 2


class OnnxGraph:
    def __init__(self, folder: Path, graph: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            tokenizer, card = (
                (folder / name).read_bytes() for name in ("tokenizer.json", "config.json")
            )
            settings, weights = json.loads(card), graph.read_bytes()
            self._tokenizer = Tokenizer.from_str(tokenizer.decode()).compile()
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self._inputs = [node.name for node in self._session.get_inputs()]
            positions = settings.get("max_position_embeddings") or 2 * MAX_TOKENS
            reserved = (
                _ROBERTA_RESERVED_POSITIONS if "roberta" in settings.get("model_type", "") else 0
            )
            self._most_tokens = min(positions - reserved, MAX_TOKENS)
            self.multi_label = settings.get("problem_type") == "multi_label_classification"
            names = settings.get("id2label") or {}
            classes = range(len(self.probabilities("a first text")))
            self.labels = [str(names.get(str(index), f"LABEL_{index}")) for index in classes]
        except Exception as error:  # Neither library has a base class for its errors.
            raise ModelError(str(error).strip().partition("\n")[0]) from None
        digest = hashlib.sha256(tokenizer + card)
        digest.update(weights)
        self.fingerprint = digest.hexdigest()[:24]

    def probabilities(self, text: str) -> list[float]:
        ids = np.array([self._token_ids(text)], dtype=np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        output = self._session.run(None, {name: offered[name] for name in self._inputs})[0]
        if output.ndim != 2 or output.shape[1] < 2 or not np.isfinite(output).all():
            raise ModelError(
                "Its first output is not one finite logit for each of several classes."
            )
        weights = np.exp(output[0].astype(np.float64) - output.max())
        return [float(probability) for probability in weights / weights.sum()]

    def _token_ids(self, text: str) -> list[int]:
        text = text[: self._most_tokens * _MOST_CHARS_PER_TOKEN]
        text = text.encode("utf-8", "replace").decode()  # The tokenizer refuses lone surrogates.
        ids: list[int] = self._tokenizer.encode(text, padding=None, truncation=None).ids
        # The last token closes the text, and a head is trained to see it.
        return ids if len(ids) <= self._most_tokens else [*ids[: self._most_tokens - 1], ids[-1]]
