import json
import random
import shutil
import subprocess

import httpx
import pytest

from routelab import Router, Workbench
from tests.conftest import ROOT
from tests.support import cli, write_config, write_rows

BLOCK = "<zebra>" + "Zebra rule: keep every python file tidy, and use ${HOME}. " * 5 + "</zebra>\n"
NOTICE = (
    "Zebra notice: the session was restored from ${HOME}.\nNo zebra tool calls are pending at all."
)
CONFIG = """\
providers:
  p: {type: openai, endpoint: "http://llm.test/v1", key: sk-literal, models: [m]}
model_catalog:
  - {provider: p, model: m, input_cost_per_mtok: 1, output_cost_per_mtok: 2}
classifiers:
  - name: words  # free
    type: heuristic
    config:
      keywords: {code: [python], chat: [hello]}
  - name: llm
    type: llm
    only_if_unset: true
    config: {model: m, labels: [code, chat], max_input_chars: 200}
"""


class Model:
    def __init__(self):
        self.asked = []
        self.transport = httpx.MockTransport(self.answer)

    def answer(self, request):
        self.asked.append(text := json.loads(request.content)["messages"][-1]["content"])
        reply = {"content": "code" if "python" in text else "chat"}
        return httpx.Response(200, json={"choices": [{"message": reply}]})


@pytest.fixture
def config(lab, tmp_path):
    """Of 108 prompts, 20 open with a block longer than the cap, 10 have a notice, and 3 are empty."""
    rng = random.Random(0)
    words = ["zebra" + "".join(rng.choices("abcdefgijk", k=4)) for _ in range(999)]
    asked = [" ".join(rng.sample(words, 14)) + "?" for _ in range(100)]
    texts = [BLOCK + it for it in asked[:20]] + [f"{it}\n{NOTICE}" for it in asked[20:30]]
    texts += [*asked[30:], " ", " ", "\n", BLOCK, asked[0], asked[40].upper()]
    texts += [f"{asked[41]} thanks", asked[42]]
    lab.import_(
        write_rows(tmp_path / "texts.jsonl", [{"id": n, "text": it} for n, it in enumerate(texts)])
    )
    return write_config(tmp_path, CONFIG)


def by_name(frame):
    return frame.set_index("classifier").to_dict("index")


def test_a_cap_that_keeps_the_tail_keeps_a_closing_question(lab, config):
    lab.run(config, transport=Model().transport)
    row = by_name(lab.audit().frame)["llm"]
    assert row["capped"] >= 20 and row["question_cut_off"] == 0


def test_keywords_that_mostly_hit_inside_words_are_named(lab, tmp_path):
    texts = [
        "improve it",
        "Improve this",
        "approve me",
        "prove it",
        "python",
        "pythons",
        "a python",
    ]
    lab.import_(write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in texts]))
    audit = lab.audit(write_config(tmp_path, CONFIG.replace("hello", "prove")))
    (found,) = audit.keywords.to_dict("records")
    assert list(found.values()) == ["words", "prove", 4, 3, "improve, approve"]
    assert "`prove` (3 of 4 hits)" in audit.conclusion()


def test_known_faults_are_counted_exactly(lab, config):
    config.write_text(CONFIG + "reading: arbiter\n")
    lab.run(config, transport=Model().transport)
    audit = lab.audit()
    facts, rows = audit.to_dict(), by_name(audit.frame)
    names = ("read", "with_boilerplate", "only_boilerplate", "empty", "near_duplicates")
    assert [facts[name] for name in names] == [108, 31, 1, 3, 4]
    assert (rows["llm"]["question_cut_off"], rows["words"]["question_cut_off"]) == (20, 0)
    assert sorted(map(int, audit.cut_off["id"])) == list(range(20))
    assert not audit.cut_off["text"].str.contains("rule").any()
    assert audit.plot().patches


def test_the_samples_agent_openers_are_found(lab):
    sample = ROOT / "data/sample"
    lab.import_(sample / "prompts.jsonl")
    lab.run(sample / "router.yaml", "domain-keywords")
    facts = lab.audit().to_dict()
    assert (facts["with_boilerplate"], len(facts["boilerplate"])) == (75, 7)
    assert facts["classifiers"][0]["capped"] >= 15
    assert facts["classifiers"][0]["question_cut_off"] == 0


def test_a_gap_is_priced_as_the_run_that_fills_it(lab, config):
    model = Model()
    lab.run(config, as_routed=True, transport=model.transport)
    audit = lab.audit(config, sample=10)
    assert by_name(audit.frame)["llm"]["never_seen"] == 21
    assert any("gated" in note for note in audit.notes)
    (gap,) = audit.gaps.to_dict("records")
    model.asked.clear()
    ran = lab.run(config, "llm", sample=10, transport=model.transport).to_dict()
    assert (gap["items"], gap["calls"]) == (10, len(model.asked))
    assert gap["usd"] == ran["estimated_cost_usd"] > 0
    assert cli(*gap["command"].split()[1:], "--dry-run", "--store", lab.store.name).code == 0


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is not on PATH")
def test_the_patch_changes_as_many_verdicts_as_was_said(lab, config):
    def verdicts():
        lab.run(config, transport=Model().transport)
        latest = lab.verdicts().drop_duplicates(["classifier", "id"], keep="last")
        return latest.set_index(["classifier", "id"])["verdict"].fillna("").sort_index()

    before = verdicts()
    audit = lab.audit(config, max_cost=1, transport=Model().transport)
    assert "sk-literal" not in audit.patch
    subprocess.run(["patch", "-p0"], input=audit.patch, text=True, cwd=config.parent, check=True)
    changed = (verdicts() != before).groupby("classifier").sum().to_dict()
    said = {name: row["verdicts_changed"] for name, row in by_name(audit.stripping).items()}
    assert said == changed == {"words": 21, "llm": 21}
    after = lab.audit(config)
    assert after.frame["with_boilerplate"].sum() == 0 and after.stripping.empty


def test_the_patch_drops_what_was_tuned_on_the_old_inputs(lab, config):
    version = Router.from_config(config).stack.named("words").version
    tuned = f"      threshold: {{domain: {{at_least: 0.5, version: '{version}'}}}}\n"
    config.write_text(CONFIG.replace("      keywords:", f"{tuned}      keywords:"))
    lab.apply(lab.audit(config))
    words = Router.from_config(config).stack.named("words")
    assert words.prepare.strip and not words.thresholds


def test_no_call_is_made_unless_allowed_and_few_calls_still_compare(lab, config):
    model = Model()
    unpaid = by_name(lab.audit(config, transport=model.transport).stripping)["llm"]
    assert (model.asked, unpaid["verdicts_changed"]) == ([], None) and unpaid[
        "usd_to_ask_again"
    ] > 0
    paid = by_name(lab.audit(config, max_calls=8, transport=model.transport).stripping)["llm"]
    assert len(model.asked) == 8 and paid["compared"] >= 4


def test_failed_calls_are_not_counted_as_changes(lab, config):
    refusing = httpx.MockTransport(lambda _: httpx.Response(400, json={}))
    assert (
        by_name(lab.audit(config, max_calls=4, transport=refusing).stripping)["llm"]["compared"]
        == 0
    )


def test_a_config_that_shares_options_by_an_anchor_is_patched(lab, config):
    shared = CONFIG.replace("    config:\n", "    config: &both\n")
    config.write_text(shared + "  - {name: twin, type: heuristic, config: *both}\n")
    audit = lab.audit(config)
    assert by_name(audit.stripping)["twin"]["verdicts_changed"] == 21
    assert "-  - {name: twin, type: heuristic, config: *both}" in audit.patch
    assert audit.patch.count("strip") >= 2


def test_nothing_from_a_prompt_is_shown_when_text_is_withheld(lab, config):
    def all_of(audit):
        tables = [audit.frame, audit.boilerplate, audit.cut_off, audit.stripping, audit.gaps]
        parts = [audit, audit._repr_html_(), audit.to_dict(), audit.snippet, audit.patch]
        return " ".join([*map(str, parts), *(it.to_csv() for it in tables)]).lower()

    lab.run(config, as_routed=True, transport=Model().transport)
    assert "zebra" in all_of(lab.audit(config))
    with Workbench(lab.store.name, include_text=False) as closed:
        assert "zebra" not in all_of(closed.audit(config))


def test_an_unknown_cap_is_null_and_a_sample_says_so(lab, tmp_path):
    rows = [{"text": f"prompt {n}", "classifier": "theirs", "verdict": "a"} for n in range(9)]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    facts = cli("audit", "--max-items", 4, "--store", lab.store.name, "--json").json
    assert facts["classifiers"][0]["question_cut_off"] is None
    assert "Texts were read for a random 4 of 9 requests." in facts["notes"]
    assert lab.audit().cut_off.empty


def test_a_window_with_no_items(lab, config):
    audit = lab.audit(config, until="2001-01-01")
    assert "No request has a whole text" in audit.conclusion() and audit._repr_html_()


@pytest.mark.slow
def test_turns_that_followed_a_pin_are_no_gap(tmp_path):
    with Workbench.sample(tmp_path / "demo.db") as lab:
        audit = lab.audit(axis="domain")
    rows = by_name(audit.frame)
    assert rows["decisions"]["never_seen"] == rows["decisions"]["never_seen_pinned"] > 0
    assert "`decisions` never saw" not in audit.conclusion()
    assert "`domain-llm` never saw" in audit.conclusion()
