"""A written file or folder is whole, private when new, and leaves no draft behind."""

import os
import subprocess
import sys

import pytest

from routelab.core.errors import DataError
from routelab.core.files import remove_abandoned_drafts, replacing, replacing_folder


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def write(path, text, **options):
    with replacing(path, **options) as draft:
        draft.write_text(text)


def write_folder(path, names, **options):
    with replacing_folder(path, **options) as draft:
        for name in names:
            (draft / name).write_text(name)


def run_until_killed(code, folder):
    start = "import os, pathlib; from routelab.core.files import *; P = pathlib.Path\n"
    assert subprocess.run([sys.executable, "-c", start + code], cwd=folder).returncode == 9


def test_a_new_file_is_private_unless_it_holds_no_prompt(tmp_path):
    write(tmp_path / "a", "x")
    write(tmp_path / "b", "x", private=False)
    assert (mode(tmp_path / "a"), mode(tmp_path / "b")) == (0o600, 0o644)


@pytest.mark.parametrize("chosen", [0o400, 0o600, 0o640])
@pytest.mark.parametrize("private", [True, False])
def test_a_rewrite_keeps_the_mode_and_the_link(tmp_path, chosen, private):
    write(path := tmp_path / "a", "old")
    path.chmod(chosen)
    (link := tmp_path / "link").symlink_to(path)
    write(link, "new", private=private)
    assert (mode(path), path.read_text(), link.is_symlink()) == (chosen, "new", True)


def test_a_folder_is_private_when_new_and_keeps_its_modes(tmp_path):
    write_folder(path := tmp_path / "model", ["a", "b"])
    assert [mode(each) for each in (path, path / "a")] == [0o700, 0o600]
    path.chmod(0o750)
    (path / "a").chmod(0o644)
    write_folder(path, ["a", "c"], keep_old_as=tmp_path / "old")
    assert mode(path) == 0o750
    assert {file.name: mode(file) for file in path.iterdir()} == {"a": 0o644, "c": 0o640}
    assert names_in(tmp_path / "old") == ["a", "b"]


def test_a_failed_write_changes_nothing(tmp_path):
    write(path := tmp_path / "a", "old")
    with pytest.raises(DataError, match=r"Cannot write .*a: No space"), replacing(path) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert (names_in(tmp_path), path.read_text()) == (["a"], "old")


def test_the_next_write_removes_a_killed_draft_but_not_one_in_use(tmp_path):
    with replacing(tmp_path / "slow") as draft:
        draft.write_text("in use")
        run_until_killed("with replacing(P('a')) as d: d.write_text('x'); os._exit(9)", tmp_path)
        assert len(names_in(tmp_path)) == 2
        write(tmp_path / "b", "x")
    assert names_in(tmp_path) == ["b", "slow"]


def test_a_folder_that_had_stepped_aside_is_put_back(tmp_path):
    write_folder(tmp_path / "model", ["old"])
    code = "P.rename = lambda a, b: (os.rename(a, b), os._exit(9))\n"
    run_until_killed(code + "with replacing_folder(P('model')): pass", tmp_path)
    remove_abandoned_drafts(tmp_path)
    assert (names_in(tmp_path), names_in(tmp_path / "model")) == (["model"], ["old"])
