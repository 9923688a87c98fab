"""Diffs as a user applies them."""

import re
import subprocess


def apply(change, path):
    """Run `patch -p0` beside the config, and check that no comment is lost."""
    before = path.read_text(encoding="utf-8")
    assert change
    done = subprocess.run(
        ["patch", "-p0", "--binary"], input=change.encode(), cwd=path.parent, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    after = path.read_text(encoding="utf-8")
    assert all(comment in after for comment in re.findall("# .*", before))
    return after
