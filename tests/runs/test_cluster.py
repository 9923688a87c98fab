import asyncio
import shutil
import socket
import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest

from routelab import Workbench
from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import DataError
from routelab.core.progress import Progress
from routelab.lab.running import cluster
from routelab.lab.running.runner import Run, RunOptions
from routelab.learn.encoder import Encoder
from routelab.learn.model import LocalModel
from tests.classifiers.fakes import config_of, labelled_prompts, local
from tests.runs.tiny_encoder import write_encoder
from tests.support import write_config, write_rows

ROWS = labelled_prompts(200, seed=2)


@pytest.fixture(scope="module")
def scheduler():
    """Its worker is another process, so nothing reaches it but what is sent."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as running:
        yield running.scheduler_address


def refuse(*_):
    raise AssertionError("This work belongs on the cluster.")


@pytest.mark.slow
def test_a_cluster_without_our_files_gives_the_same_verdicts(lab, model, scheduler, tmp_path):
    shutil.copytree(model, tmp_path / "model")
    config, rows = (
        write_config(tmp_path, config_of(local())),
        write_rows(tmp_path / "r.jsonl", ROWS),
    )
    with Workbench(tmp_path / "here.db", progress=False) as here:
        here.import_(rows)
        here.run(config)
        expected = here.verdicts()
    lab.import_(rows)
    stack = ClassifierStack.from_config(config)
    shutil.rmtree(tmp_path / "model")
    with patch.object(LocalModel, "classify_batch", refuse):
        asyncio.run(Run(lab.store, stack, RunOptions(scheduler=scheduler), Progress()).execute())
    same = ["text", "version", "outcome", "verdict", "confidence", "probabilities"]
    assert len(expected) == len(ROWS)
    assert lab.verdicts()[same].equals(expected[same])


@pytest.mark.parametrize("exact", [True, False])
def test_a_cluster_without_our_files_gives_the_same_vectors(scheduler, tmp_path, exact):
    texts = [row["text"][: 20 + at % 40] for at, row in enumerate(ROWS)]
    folder = write_encoder(tmp_path / "encoder", " ".join(texts).split())
    expected = Encoder.find(folder).embed_all(texts, exact=exact)
    with cluster.spread_encoder(str(folder), scheduler) as encoder:
        shutil.rmtree(folder)
        with patch.object(Encoder, "embed_all", refuse):
            assert np.array_equal(encoder.embed_all(texts, exact=exact), expected)
            assert encoder.embed_all([]).shape == (0, encoder.width)
    assert np.array_equal(encoder.embed_all(texts, exact=exact), expected)


def test_a_worker_with_another_version_is_refused(scheduler, monkeypatch):
    monkeypatch.setattr("distributed.Client.run", lambda *_, **__: {"worker-1": "0.0.0"})
    with pytest.raises(cluster.ClusterError, match=r"worker-1 has routelab 0\.0\.0"):
        ExitStack().enter_context(cluster.connect(scheduler))


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(cluster.ClusterError, match=address):
            ExitStack().enter_context(cluster.connect(address))


def test_without_dask_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(DataError, match=r"routelab\[dask\]"):
        ExitStack().enter_context(cluster.connect("unused"))
