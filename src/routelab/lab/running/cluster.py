"""Local classification and embedding, spread over a Dask cluster.

Models and texts travel with the work, so the workers need routelab but none of our files.
"""

import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version as package_version
from typing import Any, TypeVar

import numpy as np

from routelab.classifiers.local import Timed
from routelab.core.errors import DataError, ModelError, RoutelabError
from routelab.learn.arrays import Floats
from routelab.learn.encoder import Encoder
from routelab.learn.model import LocalModel
from routelab.store.bulk import batches

T = TypeVar("T")

WAIT_SECONDS = 30.0
_TASKS_A_THREAD = 2


class ClusterError(RoutelabError):
    """The cluster cannot be reached, or cannot do the work."""


class Cluster:
    """A connection to a scheduler. Each model is sent once, and forgotten on `close`."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise DataError(
                "--scheduler needs Dask. Install it with: pip install 'routelab[dask]'"
            ) from None
        self._address = address
        self._sent: dict[object, Any] = {}
        with self._errors():
            connect: Any = Client
            self._client = connect(address, timeout=WAIT_SECONDS, set_as_default=False)
        try:
            with self._errors():
                self._client.wait_for_workers(1, timeout=WAIT_SECONDS)
                self._check_versions()
                self.threads = sum(self._client.nthreads().values())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._client.close()

    @property
    def tasks(self) -> int:
        """How many parts a batch is split into, so that no thread waits long for the last."""
        return _TASKS_A_THREAD * self.threads

    def predict(self, model: LocalModel, texts: list[str], axes: list[str]) -> list[Timed]:
        parts = batches(texts, len(texts) // self.tasks + 1)
        return [it for part in self.map(_predict, model, parts, axes) for it in part]

    def map(
        self, work: Callable[..., T], model: object, parts: Iterable[list[str]], *more: object
    ) -> list[T]:
        """`work(model, part, *more)` for each part, on the workers."""
        submit = self._client.submit
        with self._errors(), warnings.catch_warnings():
            # Dask suggests scattering anything large, but what is scattered dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            if model not in self._sent:
                self._sent[model] = submit(pickle.loads, pickle.dumps(model), pure=False)
            # As bytes, since Dask would walk through every element of a list, both ways.
            futures = [
                submit(_apply, work, self._sent[model], pickle.dumps((part, *more)), pure=False)
                for part in parts
            ]
            return [pickle.loads(it) for it in self._client.gather(futures)]

    def _check_versions(self) -> None:
        ours = package_version("routelab")
        found = self._client.run(package_version, "routelab", on_error="return")
        for worker, theirs in found.items():
            if theirs != ours:
                has = f"routelab {theirs}" if isinstance(theirs, str) else "no routelab"
                raise ClusterError(f"The Dask worker at {worker} has {has}. Install {ours} on it.")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except RoutelabError:
            raise
        except Exception as error:  # Dask has no base class, and passes on its workers' errors.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ClusterError(
                f"The Dask cluster at {self._address} cannot be used: {cause}"
            ) from None


class _SpreadEncoder(Encoder):
    cluster: Cluster | None = None

    def embed_all(self, texts: Sequence[str], *, exact: bool = True) -> Floats:
        if self.cluster is None:
            return super().embed_all(texts, exact=exact)
        # An inexact vector depends on the other texts of its length, so those stay together.
        together: dict[int, list[int]] = {}
        for row, text in enumerate(texts):
            together.setdefault(row if exact else len(self._token_ids(text)), []).append(row)
        parts: list[list[int]] = [[] for _ in range(min(self.cluster.tasks, len(together)))]
        for rows in sorted(together.values(), key=len, reverse=True):
            min(parts, key=len).extend(rows)
        sent = ([texts[row] for row in rows] for rows in parts)
        vectors = np.empty((len(texts), self.width), dtype=np.float32)
        for rows, part in zip(parts, self.cluster.map(_embed, self, sent, exact), strict=True):
            vectors[rows] = part
        return vectors


@contextmanager
def spread_encoder(name: str | None, scheduler: str | None) -> Iterator[Encoder | str | None]:
    """What to train with: an encoder that works on the cluster until the block ends, then here."""
    encoder = None
    if name is not None and scheduler is not None:
        with suppress(ModelError):  # Training says so, and knows whether it may go on without.
            encoder = _SpreadEncoder.find(name)
    if scheduler is None or not isinstance(encoder, _SpreadEncoder):
        yield name
        return
    with closing(Cluster(scheduler)) as encoder.cluster:
        try:
            yield encoder
        finally:
            encoder.cluster = None


def _apply(work: Callable[..., object], model: object, arguments: bytes) -> bytes:
    return pickle.dumps(work(model, *pickle.loads(arguments)))


def _predict(model: LocalModel, texts: list[str], axes: list[str]) -> list[Timed]:
    # One text at a time: Dask decides how many threads a worker uses.
    timed = []
    for text in texts:
        started = time.thread_time()
        timed.append(Timed(model.classify_axes(text, axes), time.thread_time() - started))
    return timed


def _embed(encoder: Encoder, texts: list[str], exact: bool) -> Floats:
    return encoder.embed_all(texts, exact=exact)
