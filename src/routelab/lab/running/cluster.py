"""Local classification and embedding, spread over a Dask cluster.

Models and texts travel with the work, so the workers need routelab but none of our files.
"""

import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version as package_version
from typing import Any, TypeVar

import numpy as np

from routelab.classifiers.local import Timed
from routelab.core.errors import DataError, ModelError, RoutelabError
from routelab.core.interface import option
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
    """A connection to a scheduler, made by `connect`. Each model is sent to the workers once."""

    def __init__(self, address: str, client: Any, threads: int) -> None:
        self._address, self._client, self.threads = address, client, threads
        self._sent: dict[object, Any] = {}

    @property
    def tasks(self) -> int:
        """How many parts a batch is split into, so that no thread waits long for the last."""
        return _TASKS_A_THREAD * self.threads

    def predict(self, model: LocalModel, texts: list[str], axes: list[str]) -> list[Timed]:
        parts = batches(texts, len(texts) // self.tasks + 1)
        return [timed for part in self.map(_predict, model, parts, axes) for timed in part]

    def map(
        self, work: Callable[..., T], model: object, parts: Iterable[list[str]], *more: object
    ) -> list[T]:
        """Call `work(model, part, *more)` for each part, on the workers."""
        submit = self._client.submit
        with _cluster_errors(self._address), warnings.catch_warnings():
            # Dask suggests scattering anything large, but what is scattered dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            if model not in self._sent:
                self._sent[model] = submit(pickle.loads, pickle.dumps(model), pure=False)
            # As bytes, since Dask would walk through every element of a list, both ways.
            futures = [
                submit(_apply, work, self._sent[model], pickle.dumps((part, *more)), pure=False)
                for part in parts
            ]
            return [pickle.loads(result) for result in self._client.gather(futures)]


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connect, and check that there are workers and that they run this version of routelab."""
    try:
        from distributed import Client
    except ImportError:
        install = "pip install 'routelab[dask]'"
        raise DataError(f"{option('scheduler')} needs Dask. Install it with: {install}") from None
    client_type: Any = Client
    with ExitStack() as cleanup:
        with _cluster_errors(address):
            client = client_type(address, timeout=WAIT_SECONDS, set_as_default=False)
            cleanup.callback(client.close)
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
            versions = client.run(package_version, "routelab", on_error="return")
            threads = sum(client.nthreads().values())
        ours = package_version("routelab")
        for worker, theirs in versions.items():
            if theirs != ours:
                has = f"routelab {theirs}" if isinstance(theirs, str) else "no routelab"
                raise ClusterError(f"The Dask worker at {worker} has {has}. Install {ours} on it.")
        yield Cluster(address, client, threads)


@contextmanager
def _cluster_errors(address: str) -> Iterator[None]:
    try:
        yield
    except RoutelabError:
        raise
    except Exception as error:  # Dask has no base class, and passes on its workers' errors.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ClusterError(f"The Dask cluster at {address} cannot be used: {cause}") from None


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
    """Yield an encoder that embeds on the cluster until the block ends, and locally after."""
    encoder = None
    if name is not None and scheduler is not None:
        with suppress(ModelError):  # Training says so, and knows whether it may go on without.
            encoder = _SpreadEncoder.find(name)
    if scheduler is None or not isinstance(encoder, _SpreadEncoder):
        yield name
        return
    with connect(scheduler) as encoder.cluster:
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
