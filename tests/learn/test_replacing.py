"""No way of replacing a model folder loses the model that was there."""

import itertools
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from routelab import LocalClassifier
from routelab.core.errors import ModelError
from routelab.learn.model import LocalModel
from tests.classifiers.fakes import labelled_prompts
from tests.learn.test_folder import small_model
from tests.support import cli, write_rows


@pytest.fixture(scope="module")
def old():
    return small_model(0)


@pytest.fixture(scope="module")
def new():
    return small_model(1)


def versions_in(folder):
    found = {}
    for path in folder.iterdir():
        with suppress(ModelError):
            found[path.name] = LocalModel.load(path).version
    return found


def interrupt_at(step, patch):
    """Ctrl-C just after the `step`th change to the file system. Returns the count of changes."""
    steps = []

    def interrupting(function):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            steps.append(function)
            if len(steps) == step:
                raise KeyboardInterrupt
            return result

        return call

    for name in ("mkdir", "rename", "replace", "fsync", "chmod"):
        patch.setattr(os, name, interrupting(getattr(os, name)))
    return steps


def test_ctrl_c_at_any_step_of_promote_loses_no_model(lab, old, new, tmp_path, monkeypatch):
    new.save(candidate := tmp_path / "candidate")
    for step in itertools.count(1):
        old.save(serving := tmp_path / str(step) / "domain")
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            steps = interrupt_at(step, patch)
            lab.promote(candidate, serving)
        assert LocalModel.load(serving).version in (old.version, new.version)

        lab.promote(candidate, serving)
        expected = {"domain": new.version, f"domain-{old.version}": old.version}
        assert versions_in(serving.parent) == expected, step
        if len(steps) < step:
            break
    assert step > 5


def test_a_kill_between_the_renames_loses_no_model(lab, old, new, tmp_path):
    new.save(candidate := tmp_path / "candidate")
    old.save(serving := tmp_path / "models/domain")
    script = (
        "import os, sys; from routelab.learn.model import LocalModel; rename = os.rename;"
        "os.rename = lambda *paths: (rename(*paths), os._exit(9));"
        "LocalModel.load(sys.argv[1]).save(sys.argv[2])"
    )
    killed = subprocess.run([sys.executable, "-c", script, candidate, serving], check=False)
    assert killed.returncode == 9

    lab.promote(candidate, serving)
    assert set(versions_in(serving.parent).values()) == {old.version, new.version}


def test_half_a_copy_is_not_taken_for_the_old_model(lab, old, new, tmp_path):
    new.save(candidate := tmp_path / "candidate")
    old.save(serving := tmp_path / "domain")
    (shutil.copytree(serving, tmp_path / f"domain-{old.version}") / "terms.json").unlink()

    assert LocalModel.load(lab.promote(candidate, serving).previous).version == old.version


def test_going_back_and_forth_keeps_one_copy_of_each(old, new, tmp_path):
    for model in (old, new, old, new, new, old):
        model.save(tmp_path / "domain")
    assert sorted(versions_in(tmp_path).values()) == sorted([old.version] * 2 + [new.version])


def test_the_command_and_the_estimator_replace_a_model_and_keep_it(lab, old, tmp_path):
    old.save(serving := tmp_path / "models/domain")
    lab.import_(write_rows(tmp_path / "rows.jsonl", labelled_prompts(60)))
    options = ("--encoder", "none", "--store", lab.store.name, "--json")
    trained = cli("train", "--out", serving, *options).json["version"]
    assert versions_in(serving.parent) == {"domain": trained, f"domain-{old.version}": old.version}

    rows = labelled_prompts(40, seed=1)
    texts, labels = ([row[key] for row in rows] for key in ("text", "label"))
    LocalClassifier(encoder=None).fit(texts, labels).save(serving)
    assert versions_in(serving.parent)[f"domain-{trained}"] == trained
