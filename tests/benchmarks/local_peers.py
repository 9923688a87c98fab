"""The data sets and the three peers that the local model is measured against."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from routelab.learn.encoder import DEFAULT_ENCODER
from routelab.learn.estimator import LocalClassifier

DATA = Path(os.environ.get("ROUTELAB_SHARED", "../shared")) / "data"
THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())


def load(name, split):
    (path,) = (DATA / name).glob(f"{split}.csv*")
    return pd.read_csv(path, keep_default_na=False)


def train_and_test(name):
    """For CLINC150, the in-scope rows only."""
    frames = load(name, "train"), load(name, "test")
    return [frame[frame["label"] != "oos"] for frame in frames]


def few_per_label(frame, count, seed):
    return frame.sample(frac=1, random_state=seed).groupby("label").head(count)


class Routelab:
    name = "routelab"

    def __init__(self, **options):
        self.model = LocalClassifier(**options)

    def fit(self, texts, labels):
        self.model.fit(texts, labels)
        self.one = self.model.classify
        return self

    def predict(self, texts):
        return self.model.predict(texts)


class TfIdf:
    name = "TF-IDF + logistic regression"

    def fit(self, texts, labels):
        self.model = make_pipeline(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=1 + (len(texts) > 2000)),
            LogisticRegression(C=30, max_iter=1000),
        ).fit(texts, labels)
        return self

    def predict(self, texts):
        return self.model.predict(texts)

    def one(self, text):
        return self.model.predict_proba([text])


class FastText:
    name = "fastText"

    def fit(self, texts, labels):
        import fasttext

        with tempfile.NamedTemporaryFile("w", suffix=".txt", encoding="utf-8") as file:
            for row in np.random.default_rng(0).permutation(len(texts)):
                file.write(f"__label__{labels[row]} {self._spaced(texts[row])}\n")
            file.flush()
            epochs = max(50, 200_000 // len(texts))
            self.model = fasttext.train_supervised(
                file.name, epoch=epochs, lr=0.5, wordNgrams=2, bucket=200_000, thread=1, verbose=0
            )
        return self

    def predict(self, texts):
        return np.array([self.one(text)[0][1].removeprefix("__label__") for text in texts])

    def one(self, text):
        # The public `predict` of fasttext 0.9.3 fails on NumPy 2.
        return self.model.f.predict(self._spaced(text) + "\n", 1, 0.0, "strict")

    @staticmethod
    def _spaced(text):
        return " ".join(re.findall(r"\w+|\S", text.lower()))


class MiniLm:
    """As sentence-transformers runs it: batches sorted by length, 256 tokens, mean pooling."""

    name = "MiniLM + logistic regression"

    def __init__(self):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(hf_hub_download(DEFAULT_ENCODER, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(256)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        graph = hf_hub_download(DEFAULT_ENCODER, "onnx/model_quantized.onnx")
        self.session = onnxruntime.InferenceSession(graph, options)

    def fit(self, texts, labels):
        self.model = LogisticRegression(C=30, max_iter=1000).fit(self.embed(texts), labels)
        return self

    def predict(self, texts):
        return self.model.predict(self.embed(texts))

    def one(self, text):
        return self.model.predict_proba(self.embed([text]))

    def embed(self, texts):
        tokens = [self.tokenizer.encode(text).ids for text in texts]
        order = sorted(range(len(texts)), key=lambda row: len(tokens[row]))
        vectors = np.empty((len(texts), 384), dtype=np.float32)
        for start in range(0, len(texts), 32):
            rows = order[start : start + 32]
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), dtype=np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])] = tokens[row]
            mask = (ids > 0).astype(np.int64)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            vectors[rows] = (self.session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


PEERS = (TfIdf, FastText, MiniLm)
