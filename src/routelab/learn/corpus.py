"""The texts of one training run, with the work on them that every axis shares."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from routelab.core.errors import ModelError
from routelab.learn.arrays import Floats, Ints
from routelab.learn.boilerplate import split_boilerplate
from routelab.learn.cache import embed_cached
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.learn.languages import language_advice


class Corpus:
    def __init__(
        self,
        texts: Sequence[str],
        groups: Ints,
        boilerplate: frozenset[int],
        encoder: Encoder | str | os.PathLike[str] | None,
        say: Callable[[str], None],
    ) -> None:
        self.texts = texts
        self.boilerplate = boilerplate
        self.groups = groups
        self.notes: list[str] = []
        self.encoder: Encoder | None = None
        self._say = say
        self._vectors: dict[str, Floats] = {}
        self._served: dict[int, Floats] = {}
        try:
            self.encoder = encoder if isinstance(encoder, Encoder | None) else Encoder.find(encoder)
        except ModelError as error:
            if encoder != DEFAULT_ENCODER:
                raise
            self.notes.append(f"Trained on words alone, which is often less accurate. {error}")
        if self.encoder is not None and self.encoder.name == DEFAULT_ENCODER:
            self.notes += language_advice(texts, self._own)

    def embed(self, texts: Sequence[str]) -> Floats | None:
        """Embed texts for fitting. Each is encoded once, when it is first needed."""
        if self.encoder is None:
            return None
        missing = [text for text in dict.fromkeys(texts) if text not in self._vectors]
        vectors = embed_cached(self.encoder, [self._own(text) for text in missing], self._say)
        self._vectors.update(zip(missing, vectors, strict=True))
        return np.array([self._vectors[text] for text in texts], dtype=np.float32)

    def embed_as_served(self, rows: Sequence[int]) -> dict[int, Floats]:
        """Return, for each row, exactly the vector that the saved model will compute."""
        if self.encoder is None:
            return {}
        missing = [row for row in rows if row not in self._served]
        vectors = self.encoder.embed_all([self.own_text(row) for row in missing])
        self._served.update(zip(missing, vectors, strict=True))
        return {row: self._served[row] for row in rows}

    def own_text(self, row: int) -> str:
        """Return a text without its boilerplate."""
        return self._own(self.texts[row])

    def _own(self, text: str) -> str:
        return split_boilerplate(text, self.boilerplate)[0]
