"""SQLite is the oracle: the same calls must give the same results on PostgreSQL."""

import random

import httpx
import pytest
from sqlalchemy import create_engine, inspect

from routelab import Workbench
from routelab.core.errors import DataError, StoreError
from tests.support import write_config, write_rows

WORDS = {"code": "bug stack trace", "chat": "hello there friend", "math": "prove the lemma"}
CONFIG = """
providers: {p: {type: openai, endpoint: "http://upstream.test/v1", models: [small, large]}}
classifiers:
  - {name: words, type: heuristic, config: {keywords: {code: [bug]}}}
  - {name: asked, type: llm, only_if_unset: true, config: {model: small, labels: [code, chat, math]}}
routers:
  - {name: rules, type: policy, config: {rules: [{when: {domain: code}, provider: p, model: large}, {provider: p}]}}
"""


def verdict_rows():
    rng = random.Random(0)
    for number in range(240):
        label = rng.choice(list(WORDS))
        item = {
            "id": f"r{number}",
            "text": f"{WORDS[label]} 100% {number} 日本語",
            "system": "You name sessions." if number % 9 == 0 else None,
            "session": f"s{number // 3}",
            "timestamp": f"2026-09-{1 + number // 20:02}T10:00:00Z",
            "label": label if number % 4 else None,
        }
        for name, skill in (("good", 0.9), ("poor", 0.6)):
            said = label if rng.random() < skill else rng.choice(list(WORDS))
            sure = round(rng.uniform(0.4, 1), 2)
            verdict = {"classifier": name, "type": "llm", "verdict": said, "confidence": sure}
            yield item | verdict | {"probabilities": {said: sure}, "latency_ms": 100 * skill}


def without_timings(document):
    """Each run of a keyword classifier takes its own time."""
    if not isinstance(document, dict):
        return document
    return {
        key: without_timings(value)
        for key, value in document.items()
        if not key.startswith("classifier_latency")
    }


def everything(lab, folder):
    rows, config = write_rows(folder / "rows.jsonl", verdict_rows()), write_config(folder, CONFIG)
    reply = {"model": "small-1", "choices": [{"message": {"content": "chat"}}]}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    results = [lab.import_(rows), lab.import_(rows)]
    queue = lab.label(5)
    queue.label("code")
    queue.skip()
    queue.undo()
    results += [
        lab.rename_label("math", "reasoning"),
        lab.overview(since="2026-09-03"),
        lab.compare(by="time"),
        lab.calibration(until="2026-09-10"),
        lab.audit(),
        lab.try_patterns("name sessions"),
        lab.tune_threshold("good", 0.2),
        lab.tune_cascade(),
        lab.watch("2026-09-12"),
        lab.run(config, transport=transport),
        lab.run(config, transport=transport),
        lab.replay(config),
        lab.tune_calibration("good"),
        lab.set_label("r1", "code", labeller="ana"),
        lab.agreement(),
        lab.forget(session="s3"),
    ]
    tables = [
        lab.verdicts(classifiers=["good", "poor"]).drop(columns=["chance", "labelled_at"]),
        lab.items(classifier="poor", wrong=True),
        lab.labels().drop(columns="labelled_at").sort_values("id"),
    ]
    trained = lab.train(encoder=None)
    return (
        [without_timings(result.to_dict()) for result in results],
        [it.to_json(orient="records", date_format="iso") for it in tables],
        trained.model.version,
    )


def test_every_command_agrees_with_sqlite(postgres, lab, tmp_path):
    with Workbench(postgres, progress=False) as remote:
        there, here = everything(remote, tmp_path), everything(lab, tmp_path)
    for found, expected in zip(there[0], here[0], strict=True):
        assert found == expected
    assert there[1:] == here[1:]


def test_a_nul_in_a_prompt_does_not_stop_an_import(postgres, tmp_path):
    rows = [{"id": "a", "text": "before\0after", "label": "x", "session": "s\0"}]
    with Workbench(postgres, progress=False) as lab:
        assert lab.import_(write_rows(tmp_path / "rows.jsonl", rows)).labels == 1
        assert lab.import_(tmp_path / "rows.jsonl").repeats == 1
        assert lab.labels()["text"].tolist() == ["before\ufffdafter"]


def test_a_failed_import_changes_nothing(postgres, tmp_path):
    good = write_rows(tmp_path / "good.jsonl", [{"id": "1", "text": "a", "label": "x"}])
    bad = write_rows(tmp_path / "bad.jsonl", [{"id": "2", "text": "b"}, {"id": "1", "text": "c"}])
    with Workbench(postgres, progress=False) as lab:
        lab.import_(good)
        with pytest.raises(DataError, match="another text"):
            lab.import_(bad)
        assert lab.overview().to_dict()["items"] == 1


def test_another_programs_database_is_left_alone(postgres, tmp_path):
    engine = create_engine(postgres)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer)")
    with Workbench(postgres) as lab, pytest.raises(StoreError, match="not a routelab store"):
        lab.import_(write_rows(tmp_path / "rows.jsonl", [{"text": "a"}]))
    assert inspect(engine).get_table_names() == ["orders"]
    engine.dispose()


def test_a_password_stays_out_of_errors():
    with pytest.raises(StoreError) as refusal:
        Workbench("postgresql://user:hunter2secret@127.0.0.1:1/none").overview()
    assert "hunter2secret" not in str(refusal.value)
