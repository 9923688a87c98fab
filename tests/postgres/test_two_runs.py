"""Runs on one database take turns, even from different machines."""

from routelab import Workbench
from tests.classifiers.fakes import config_of, llm
from tests.runs.test_caps import PRICES, Billing, at_once
from tests.support import write_config, write_rows


def test_two_runs_at_once_pay_once(postgres, tmp_path):
    texts, provider = [f"prompt {number:02}" for number in range(40)], Billing(lambda: "ok")
    config = write_config(tmp_path, config_of(llm(), prices=PRICES))
    with Workbench(postgres, progress=False) as lab:
        lab.import_(write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in texts]))
        at_once(lab, config, provider, 2, concurrency=2)
        assert len(lab.verdicts()) == 40
    assert sorted(text for text, _ in provider.billed) == texts
