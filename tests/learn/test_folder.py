import json
import subprocess
import sys
from pathlib import Path

import pytest

from routelab.core.errors import ModelError
from routelab.learn.folder import check_destination
from routelab.learn.model import LocalModel
from routelab.learn.training import AxisData, train_model
from tests.learn.traffic import traffic


def small_model(seed):
    texts, labels = traffic(40, seed)
    labels = [it.replace("math", "<b>$math$</b>") for it in labels]
    return train_model(texts, {"topic": AxisData(labels)}, encoder=None).model


@pytest.fixture
def saved(tmp_path):
    small_model(0).save(tmp_path / "model")
    return tmp_path / "model"


def test_serving_imports_no_training_library(saved):
    script = (
        "import sys; from routelab.learn.model import LocalModel;"
        "print(LocalModel.load(sys.argv[1]).classify('a python bug').value,"
        "*{'sklearn', 'scipy', 'pandas', 'onnxruntime', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved], text=True) == "code\n"


def test_the_card_warns_of_prompts_and_keeps_labels_as_text(saved):
    card = (saved / "README.md").read_text("utf-8")

    assert "vocabulary comes from prompts" in card
    assert "uncertified" in card
    assert r"\<b\>\$math\$" in card


def test_saving_keeps_the_older_model_and_leaves_no_draft(saved):
    older, newer = LocalModel.load(saved).version, small_model(1)
    newer.save(saved)

    assert LocalModel.load(saved).version == newer.version
    assert LocalModel.load(kept := saved.with_name(f"model-{older}")).version == older
    assert sorted(saved.parent.iterdir()) == [saved, kept]


def test_a_failed_save_keeps_the_older_model(saved, monkeypatch):
    before, rename = LocalModel.load(saved).version, Path.rename

    def failing(source, target):
        if source.parent.name == "work":
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(ModelError, match="No space left"):
        small_model(1).save(saved)
    assert LocalModel.load(saved).version == before


@pytest.mark.parametrize("name", ["thesis.txt", "model.json", "README.md"])
def test_a_folder_of_something_else_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")

    for destination in (tmp_path, tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(ModelError):
            check_destination(destination)
    with pytest.raises(ModelError, match="not a routelab model"):
        small_model(0).save(tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_a_file_added_to_a_model_is_not_lost(saved):
    (saved / "notes.txt").write_text("mine")

    with pytest.raises(ModelError, match=r"notes\.txt"):
        check_destination(saved)


def test_a_newer_format_is_refused(saved):
    manifest = json.loads((saved / "model.json").read_text())
    (saved / "model.json").write_text(json.dumps(manifest | {"format_version": 99}))

    with pytest.raises(ModelError, match="Upgrade routelab"):
        LocalModel.load(saved)


def test_an_edited_threshold_is_another_version_and_not_certified(tmp_path):
    texts, labels = traffic(400)
    model = train_model(texts, {"topic": AxisData(labels)}, encoder=None).model
    model.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    manifest["axes"][0]["threshold"] = 0
    (tmp_path / "model.json").write_text(json.dumps(manifest))

    edited = LocalModel.load(tmp_path)

    assert edited.version != model.version
    assert model.axes["topic"].certified
    assert not edited.axes["topic"].certified


@pytest.mark.parametrize("name", ["model.json", "terms.json", "weights.safetensors"])
def test_a_cut_or_missing_file_is_reported(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-9])
    with pytest.raises(ModelError, match="damaged"):
        LocalModel.load(saved)
    (saved / name).unlink()
    with pytest.raises(ModelError, match=name):
        LocalModel.load(saved)
