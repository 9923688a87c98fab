"""The texts of one training run, with the work on them that every axis shares."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from routelab.core.errors import ModelError
from routelab.learn.arrays import Floats, Ints
from routelab.learn.boilerplate import strip_boilerplate
from routelab.learn.cache import embed_cached
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder


class Corpus:
    def __init__(
        self,
        texts: Sequence[str],
        groups: Ints,
        boilerplate: frozenset[int],
        encoder: str | os.PathLike[str] | None,
        say: Callable[[str], None],
    ) -> None:
        self.texts = [strip_boilerplate(text, boilerplate) for text in texts]
        self.groups = groups
        self.say = say
        self.notes: list[str] = []
        self.encoder: Encoder | None = None
        try:
            self.encoder = None if encoder is None else Encoder.find(encoder)
        except ModelError as error:
            if encoder != DEFAULT_ENCODER:
                raise
            self.notes.append(f"Trained on words alone, which is often less accurate. {error}")
        self._embedded = np.zeros(len(texts), dtype=bool)

    def embeddings(self, rows: Ints) -> Floats | None:
        """Each text is encoded when first asked for, and once."""
        if self.encoder is None:
            return None
        if len(missing := rows[~self._embedded[rows]]):
            texts = [self.texts[row] for row in missing]
            self._vectors[missing] = embed_cached(self.encoder, texts, self.say)
            self._embedded[missing] = True
        return self._vectors[rows]

    @cached_property
    def _vectors(self) -> Floats:
        assert self.encoder is not None
        return np.zeros((len(self.texts), self.encoder.width), dtype=np.float32)
