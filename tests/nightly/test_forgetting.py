"""After `forget`, a new import and a nightly run, only the files that it named hold the text."""

import gzip
import os
import tempfile
from pathlib import Path

import pytest

from routelab.core.hashing import text_hash
from tests.classifiers.fakes import completion, config_of, labelled_prompts, llm
from tests.nightly.simulated import day
from tests.runs.tiny_encoder import write_encoder
from tests.runs.upstream import Upstream
from tests.support import write_config, write_rows

SECRET = "zyxwombat"
PROMPT = f"please tell {SECRET} about the python bug"


def write_logs(folder):
    folder.mkdir()
    night = {"timestamp": f"{day(0)}T01:00:00Z"}
    judged = night | {"classifier": "old", "verdict": "code"}
    own = {"session": "leaver", "system": f"You serve {SECRET}", "rationale": f"says {SECRET}"}
    rows = [judged | row | {"session": f"s{at}"} for at, row in enumerate(labelled_prompts(60))]
    rows += [judged | own | {"id": "with-id", "text": PROMPT, "label": "code"}]
    rows += [judged | own | {"text": f"{SECRET} again {at}", "label": "code"} for at in range(3)]
    rows += [judged | own | {"text": f"{SECRET} with no label"}]
    write_rows(folder / "verdicts.jsonl", rows)
    bodies = [
        night
        | {"session": session, "messages": [{"role": "user", "content": turn} for turn in turns]}
        for session, turns in [("leaver", ["hi", f"I am {SECRET}"]), ("stayer", ["hi", "bye"])]
    ]
    write_rows(folder / "requests.jsonl", bodies)


def holding_a_trace(top, skipped):
    """The cache keeps a vector under the hash of its text, so that hash is a trace too."""
    found = []
    for file in top.rglob("*"):
        if file.is_file() and not any(file.is_relative_to(path) for path in skipped):
            data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            if SECRET.encode() in data.lower() or text_hash(PROMPT) in data:
                found.append(file.relative_to(top))
    return found


@pytest.mark.slow
def test_no_trace_is_left_but_in_what_forget_named(lab, nightly, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    for variable in ("TMPDIR", "ROUTELAB_CACHE", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", os.environ["TMPDIR"])
    monkeypatch.chdir(tmp_path)
    write_logs(logs := tmp_path / "logs")
    encoder = str(write_encoder(tmp_path / "encoder", ["please", "tell", "python", "bug"]))
    retrain = {"model": "models/serving", "encoder": encoder}

    with Upstream() as provider:

        def run_night(name, **more):
            classifier = llm(name, turn="last", labels={"code": name, "chat": "Talk."})
            write_config(tmp_path, config_of(classifier, root=provider.root))
            run = {"config": "router.yaml", "max_calls": 1000}
            said = nightly(0, imports=["logs/*"], run=run, retrain=retrain, **more)
            assert said["report"], said["conclusion"]

        def reply(text):
            return 200, {}, completion(f"No idea about: {text}" if SECRET in text else "code")

        provider.reply = reply
        lab.import_(logs.iterdir())
        lab.train("models/serving", encoder=encoder)
        run_night("before")
        lab.export("verdicts", "verdicts.jsonl.gz")
        lab.export_queue("sheet.csv", 10)
        before = {file.parts[0] for file in holding_a_trace(tmp_path, [logs])}
        assert before >= {"models", "tmp", "verdicts.jsonl.gz", "sheet.csv"}
        assert any(SECRET in text for text in provider.answered)

        named = lab.forget(session="leaver").to_dict()
        provider.answered.clear()
        (logs / "verdicts.jsonl").rename(logs / "rotated.jsonl")
        lab.import_("verdicts.jsonl.gz")
        retrain["candidates"] = "models/after"
        run_night("after", notebooks=["browse"], include_text=True)
        lab.export("verdicts", "after.csv")

    assert "bye" in provider.answered
    assert not any(SECRET in text for text in provider.answered)
    left = [*named["models"], *named["files"]]
    assert len(left) == 4
    assert holding_a_trace(tmp_path, [logs, *map(Path, left)]) == []
