import json

import pytest
from filelock import FileLock

from routelab.core.locations import shipped
from routelab.lab.nightly.job import load_job
from routelab.learn.model import LocalModel
from tests.classifiers.fakes import KEY, config_of, keywords, labelled_prompts, llm
from tests.nightly.simulated import World, day
from tests.reports.notebooks import files_in
from tests.runs.upstream import Upstream
from tests.support import cli, write_config, write_rows


@pytest.fixture
def traffic(lab, tmp_path):
    """Two quiet nights, and an outage on night 2."""
    world = World(nights=3, requests=60, labels=20, change={"failures": 1}, changed=range(2, 3))
    return world.into(lab, tmp_path)


def test_each_ending_has_its_exit_code_and_the_index_shows_trends(traffic, nightly, tmp_path):
    endings = [nightly(1), nightly(2), nightly(3, imports=["absent.csv"])]
    assert [(it["status"], it["exit_code"]) for it in endings] == [
        ("fine", 0),
        ("quality dropped", 3),
        ("job broken", 2),
    ]
    index = (tmp_path / "reports/index.html").read_text()
    assert f"Job broken <small>{day(3)}" in index
    assert f'href="{day(2)}/report.html"' in index
    assert '<div class="trend">' in index
    page = (tmp_path / f"reports/{day(2)}/report.html").read_text()
    assert page.index("Quality dropped") < page.index("What to do") < page.index("Contents")
    summary = json.loads((tmp_path / f"reports/{day(2)}/summary.json").read_text())
    assert (summary["status"], summary["alarms"]) == ("quality dropped", endings[1]["alarms"])


def test_pages_show_marked_names_as_code(traffic, nightly, tmp_path):
    assert "on `domain`" in nightly(2)["conclusion"]
    for name in ("index.html", f"{day(2)}/report.html"):
        page = (tmp_path / "reports" / name).read_text()
        assert "on <code>domain</code>" in page
        assert "`" not in page


def test_no_data_exits_4_and_replaces_no_report(traffic, nightly, tmp_path):
    assert nightly(7, notebooks=["compare"])["exit_code"] == 4
    nightly(1)
    before = files_in(tmp_path / f"reports/{day(1)}")
    cli("import", write_rows(tmp_path / "x.jsonl", [{"text": "x"}]), "--store", tmp_path / "b.db")
    assert nightly(1, store="b.db")["status"] == "no data"
    assert files_in(tmp_path / f"reports/{day(1)}") == before


@pytest.mark.slow
def test_a_past_night_is_rebuilt_as_it_was_with_no_side_effect(nightly, tmp_path, hook):
    world = World(nights=4, requests=60, change={"failures": 1}, changed=range(2, 3))
    rows = list(world.rows())
    write_rows(tmp_path / "a.jsonl", [it for it in rows if it["timestamp"] < str(day(3))])
    first = nightly(2, imports=["*.jsonl"])
    write_rows(tmp_path / "b.jsonl", rows)
    assert nightly(3, imports=["*.jsonl"])["status"] == "fine"
    again = nightly(2, "--rebuild", imports=["absent.csv"], webhook={"url": hook.url})
    assert (again["alarms"], again["readings"]) == (first["alarms"], first["readings"])
    assert not hook.heard
    assert f"Fine <small>{day(3)}" in (tmp_path / "reports/index.html").read_text()


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("out: x\ntimezon: UTC", 'nightly.yaml:2: timezon is not a known key. Did you mean "timez'),
        ("run: {config: r.yaml, smaple: 5}", "run.smaple is not a known key"),
        ("imports: [{files: a, colums: {}}]", "imports[0].colums is not a known key"),
        ("timezone: CEST", "not a zone"),
        ("baseline: {nights: 100000}", "366"),
        ("baseline: {since: 2026-02-01, until: 2026-01-01}", "has no nights"),
        ("store: ${NO_SUCH_STORE}", "NO_SUCH_STORE, which is not set"),
        ("notebooks: [compare: 3]", "notebooks[0].compare must be a map"),
        ("[1]", "nightly.yaml:1"),
    ],
)
def test_a_mistake_in_the_job_file_is_named(tmp_path, written, said):
    ran = cli("nightly", write_config(tmp_path, written, "nightly.yaml"))
    assert ran.code == 2
    assert said in ran.err
    assert [it.name for it in tmp_path.iterdir()] == ["nightly.yaml"]


def test_the_example_loads_with_every_line_switched_on(tmp_path):
    example = (shipped("data/examples") / "nightly-job.yaml").read_text()
    for key in ("run:", "retrain:", "webhook:", " - "):
        example = example.replace(f"# {key}", key)
    job = load_job(write_config(tmp_path, example.replace("imports: []", "imports:")))
    assert all([job.imports, job.run, job.retrain, job.webhook])


def test_the_default_store_is_beside_the_job_file(tmp_path):
    write_rows(tmp_path / "a.jsonl", [{"text": "x", "timestamp": f"{day(0)}T01:00:00Z"}])
    job = write_config(tmp_path, "{imports: [a.jsonl], notebooks: []}", "nightly.yaml")
    assert cli("nightly", job, "--date", day(0)).code == 0
    assert (tmp_path / "data/routelab.db").exists()


def test_an_imports_config_may_be_in_the_home_folder(nightly, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    write_config(home, config_of(keywords()))
    write_rows(tmp_path / "a.jsonl", [{"text": "x", "timestamp": f"{day(0)}T01:00:00Z"}])
    said = nightly(0, imports=[{"files": "a.jsonl", "config": "~/router.yaml"}])
    assert (said["status"], said["items"]) == ("fine", 1)


@pytest.fixture
def paid(tmp_path):
    with Upstream() as server:
        both = llm("a"), llm("b", model="spare"), keywords()
        write_config(tmp_path, config_of(*both, root=server.root, prices=(1, 1)))
        yield server


def test_an_unknown_parameter_costs_no_call(traffic, nightly, paid):
    said = nightly(1, run={"config": "router.yaml"}, notebooks=[{"calibration": {"bin": 5}}])
    assert 'Did you mean "bins"?' in said["conclusion"]
    assert (said["exit_code"], paid.answered) == (2, [])


@pytest.mark.slow
def test_a_rerun_finishes_the_sample_and_pays_for_no_second_one(lab, nightly, paid, tmp_path):
    rows = [{"text": f"q {at}", "timestamp": f"{day(at % 2)}T01:00:00Z"} for at in range(100)]
    lab.import_(write_rows(tmp_path / "texts.jsonl", rows))
    run = {"config": "router.yaml", "sample": 10, "max_calls": 100}
    nightly(1, run=run | {"max_calls": 14})
    assert len(paid.answered) == 14
    for _ in range(2):
        assert nightly(1, run=run)["status"] == "fine"
        assert (len(paid.answered), len(set(paid.answered))) == (20, 10)
    assert all(int(text.split()[1]) % 2 for text in paid.answered)


def test_an_overlapping_run_does_nothing_and_says_so(traffic, nightly, tmp_path, hook):
    nightly(1)
    (draft := tmp_path / "reports/.routelab-draft-killed/work").mkdir(parents=True)
    with FileLock(tmp_path / "reports/.nightly.lock"):
        before = files_in(tmp_path / "reports")
        said = nightly(1, webhook={"url": hook.url})
        assert (files_in(tmp_path / "reports"), draft.exists()) == (before, True)
    assert said["exit_code"] == 2
    assert "Another nightly run" in hook.heard[0]["text"]
    assert (nightly(1)["status"], draft.exists()) == ("fine", False)


@pytest.mark.slow
def test_the_webhook_hears_of_trouble_and_its_own_changes_no_exit_code(traffic, nightly, hook):
    nightly(1, webhook={"url": hook.url})
    assert not hook.heard
    nightly(1, webhook={"url": hook.url, "when": "always"})
    hook.status = 500
    said = nightly(2, webhook={"url": hook.url})
    assert [it["status"] for it in hook.heard] == ["fine", "quality dropped"]
    assert hook.heard[1]["alarms"] == said["alarms"]
    assert (said["exit_code"], "HOOKSECRET" in str(said)) == (3, False)
    assert "The webhook answered with status 500." in said["notes"]
    assert "NO_HOOK is not set" in str(nightly(2, webhook={"url": "${NO_HOOK}"})["notes"])
    assert "could not be reached" in str(nightly(2, webhook={"url": "not a url"})["notes"])


def test_a_job_that_breaks_late_still_tells_its_alarms(traffic, nightly, hook):
    said = nightly(2, retrain={"model": "absent"}, webhook={"url": hook.url})
    assert said["exit_code"] == 2
    assert "no model folder" in hook.heard[0]["text"]
    assert "failure rate rose from" in hook.heard[0]["text"]


def test_errors_carry_no_prompt_or_secret_to_a_file_or_the_webhook(
    traffic, nightly, tmp_path, hook, paid, monkeypatch
):
    write_rows(tmp_path / "bad.jsonl", [{"text": "x", "verdict": "a", "confidence": "CANARY"}])
    paid.reply = lambda text: (401, {}, {"error": {"message": f"{KEY} may not ask CANARY"}})
    monkeypatch.setattr("routelab.lab.nightly.run._NightlyRun._retrain", lambda *_: {}["CANARY"])
    for keys in (
        {"imports": ["bad.jsonl"]},
        {"run": {"config": "router.yaml"}},
        {"store": "nosuchdb://me:DBSECRET@localhost/x"},
        {"retrain": {"model": "m"}},
    ):
        said = nightly(1, webhook={"url": hook.url}, **keys)
        assert said["exit_code"] == 2
        told = str([files_in(tmp_path / "reports"), hook.heard])
        assert [it for it in ("CANARY", KEY, "DBSECRET", "HOOKSECRET") if it in told] == []
        assert "imports" not in keys or "bad.jsonl:1" in str(said["notes"])


def test_hostile_names_stay_text(lab, nightly, tmp_path, hook):
    hostile = "<script>x</script><!channel> $\\frac$ {night}"
    rows = [
        {"text": f"q {n} {at}", "timestamp": f"{day(n)}T01:00:00Z", "classifier": hostile}
        | {"verdict": hostile if n else "code", "label": "code"}
        for n in (0, 1)
        for at in range(40)
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    (alarm,) = nightly(1, webhook={"url": hook.url})["alarms"]
    assert f'share of "{hostile}"' in [effect["what"] for effect in alarm["effects"]]
    pages = [it.read_text() for it in (tmp_path / "reports").rglob("*.html")]
    for shown in (*pages, hook.heard[0]["text"]):
        assert "&lt;script&gt;" in shown
        assert "<script" not in shown
        assert "<!channel" not in shown


@pytest.mark.slow
def test_retraining_leaves_a_candidate_for_a_person_to_promote(lab, nightly, tmp_path):
    serving, rows = tmp_path / "models/domain", labelled_prompts(400)
    for at, row in enumerate(rows):
        row["timestamp"] = f"{day(at >= 100)}T01:00:00Z"
    # The serving model learnt the labels the wrong way round.
    swapped = [it | {"label": {"code": "chat", "chat": "code"}[it["label"]]} for it in rows[:100]]
    cli("import", write_rows(tmp_path / "old.jsonl", swapped), "--store", tmp_path / "old.db")
    type(lab)(tmp_path / "old.db", progress=False).train(serving, encoder=None)
    old = LocalModel.load(serving).version
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))

    retrain = {"model": "models/domain", "encoder": "none"}
    assert "cannot be compared" in nightly(0, retrain=retrain)["candidate"]["conclusion"]
    candidate = nightly(1, retrain=retrain)["candidate"]
    assert "the candidate is better" in candidate["conclusion"]
    assert 0 < candidate["axes"][0]["n"] <= 300
    assert LocalModel.load(serving).version == old
    assert nightly(1, "--rebuild", retrain=retrain)["candidate"] == candidate

    kept = cli("promote", candidate["folder"], "--to", serving, "--json").json["previous"]
    assert LocalModel.load(serving).version == LocalModel.load(candidate["folder"]).version != old
    assert cli("promote", tmp_path, "--to", serving).code == 2
    assert cli("promote", kept, "--to", tmp_path).code == 2
    other = LocalModel.load(kept)
    LocalModel({"tone": other.axes["domain"]}).save(tmp_path / "tone")
    assert "answers on domain" in cli("promote", tmp_path / "tone", "--to", serving).err
    assert cli("promote", kept, "--to", serving).code == 0
    assert LocalModel.load(serving).version == old
