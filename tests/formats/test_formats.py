"""What each released format looks like on disk. These files are never changed, only added to."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from routelab import Workbench
from routelab.core.errors import ModelError, StoreError
from routelab.learn.folder import FORMAT_VERSION
from routelab.learn.model import LocalModel
from routelab.store.schema import REVISION, metadata

HERE = Path(__file__).parent
STORES = sorted(HERE.glob("store-*"))
MODELS = sorted(HERE.glob("model-*"))


def unpacked(folder, tmp_path):
    path = tmp_path / "store.db"
    path.write_bytes(gzip.decompress((folder / "store.db.gz").read_bytes()))
    return path


def expected(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def test_todays_formats_have_fixtures():
    assert HERE / f"store-{REVISION}" in STORES
    assert HERE / f"model-{FORMAT_VERSION}" in MODELS


@pytest.mark.parametrize("folder", STORES, ids=lambda it: it.name)
def test_a_store_opens_whole(folder, tmp_path):
    was = expected(folder)
    with Workbench(unpacked(folder, tmp_path), progress=False) as lab:
        for name, table in (("verdicts", lab.verdicts()), ("labels", lab.labels())):
            rows = json.loads(table.to_json(orient="records", date_format="iso"))
            assert [{key: row[key] for key in was[name][0]} for row in rows] == was[name]
        with lab.store.read() as connection:
            counts = {
                name: len(connection.execute(metadata.tables[name].select()).all())
                for name in was["rows"]
            }
        assert counts == was["rows"]
        assert all(counts.values())
        # With no way to reach the provider, an answer can only come from the stored replies.
        again = lab.run(folder / "router.yaml", "renamed", max_calls=0)
        assert (again.cached, again.stopped) == (was["cached"], None)


@pytest.mark.parametrize("folder", MODELS, ids=lambda it: it.name)
def test_a_model_answers_as_it_did(folder):
    model, was = LocalModel.load(folder / "folder"), expected(folder)
    assert model.version == was["version"]
    for text, answers in was["answers"].items():
        for axis, prediction in model.classify_axes(text).items():
            assert [prediction.value, prediction.declined] == answers[axis][:2]
            assert prediction.probabilities == pytest.approx(answers[axis][2], abs=1e-4)


def test_a_newer_store_is_refused_untouched(tmp_path):
    path = unpacked(STORES[-1], tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE routelab_version SET version_num = '9999'")
    before = path.read_bytes()
    with Workbench(path) as lab, pytest.raises(StoreError, match="Upgrade routelab"):
        lab.forget(until="1d")
    assert path.read_bytes() == before


def test_a_newer_model_is_refused(tmp_path):
    folder = shutil.copytree(MODELS[-1] / "folder", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    (folder / "model.json").write_text(
        json.dumps(manifest | {"format_version": 9999}), encoding="utf-8"
    )
    with pytest.raises(ModelError, match=r"(?i)upgrade|newer"):
        LocalModel.load(folder)
