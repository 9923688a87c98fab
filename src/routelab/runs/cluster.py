"""Local classification and embedding, spread over a Dask cluster.

Models and texts travel with the work, so the workers need routelab but none of our files.
"""

import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version as package_version
from typing import Any

import numpy as np

from routelab.classifiers.local import Timed
from routelab.core.errors import DataError, ModelError, RoutelabError
from routelab.learn.arrays import Floats
from routelab.learn.boilerplate import find_boilerplate, strip_boilerplate
from routelab.learn.cache import embed_cached
from routelab.learn.encoder import Encoder
from routelab.learn.model import LocalModel
from routelab.store.bulk import batches

WAIT_SECONDS = 30.0
_TASKS_A_THREAD = 2
_TEXTS_IN_MEMORY = 20_000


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

    def predict(self, model: LocalModel, texts: list[str], axes: list[str]) -> list[Timed]:
        return self._spread(_predict, model, texts, axes)

    def embed(self, encoder: Encoder, texts: Sequence[str]) -> Floats:
        vectors = self._spread(_embed, encoder, texts)
        return np.array(vectors, dtype=np.float32).reshape(len(texts), encoder.width)

    def _spread(
        self, work: Callable[..., list[Any]], model: object, texts: Sequence[str], *more: object
    ) -> list[Any]:
        submit = self._client.submit
        with self._errors(), warnings.catch_warnings():
            # Dask suggests scattering anything large, but what is scattered dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            if model not in self._sent:
                self._sent[model] = submit(pickle.loads, pickle.dumps(model), pure=False)
            # As bytes, since Dask would search a list for strings that name its own tasks.
            parts = batches(texts, len(texts) // (_TASKS_A_THREAD * self.threads) + 1)
            futures = [
                submit(_apply, work, self._sent[model], pickle.dumps((part, *more)), pure=False)
                for part in parts
            ]
            return [it for part in self._client.gather(futures) for it in pickle.loads(part)]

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
    cluster: Cluster

    def embed_all(self, texts: Sequence[str]) -> Floats:
        return self.cluster.embed(self, texts)


def fill_embedding_cache(
    scheduler: str, texts: Sequence[str], encoder: str | None, say: Callable[[str], None]
) -> None:
    """Embed training texts on the cluster. Training then finds them, and embeds any others."""
    if encoder is None:
        return
    with closing(Cluster(scheduler)) as cluster:
        try:
            spread = _SpreadEncoder.find(encoder)
        except ModelError:
            return  # Training says so, and knows whether it may go on without one.
        assert isinstance(spread, _SpreadEncoder)
        spread.cluster = cluster
        boilerplate = find_boilerplate(texts)
        read = dict.fromkeys(strip_boilerplate(text, boilerplate) for text in texts)
        for batch in batches(read, _TEXTS_IN_MEMORY):
            embed_cached(spread, batch, say)


def _apply(work: Callable[..., list[Any]], model: object, arguments: bytes) -> bytes:
    return pickle.dumps(work(model, *pickle.loads(arguments)))


def _predict(model: LocalModel, texts: list[str], axes: list[str]) -> list[Timed]:
    # One text at a time: Dask decides how many threads a worker uses.
    timed = []
    for text in texts:
        started = time.thread_time()
        timed.append(Timed(model.classify_axes(text, axes), time.thread_time() - started))
    return timed


def _embed(encoder: Encoder, texts: list[str]) -> list[Floats]:
    return [encoder.embed(text) for text in texts]
