"""One cap holds for a whole night."""

import pytest

from tests.classifiers.fakes import completion, config_of, llm
from tests.nightly.simulated import day
from tests.runs.upstream import Upstream
from tests.support import write_config, write_rows


@pytest.fixture
def upstream(lab, tmp_path):
    """Serves four classifiers that have no price in the catalog."""
    rows = [{"text": f"q {at}", "timestamp": f"{day(1)}T01:00:00Z"} for at in range(30)]
    lab.import_(write_rows(tmp_path / "texts.jsonl", rows))
    classifiers = [llm(name, labels={"code": name, "chat": "talk"}) for name in "abcd"]
    with Upstream() as server:
        write_config(tmp_path, config_of(*classifiers, root=server.root))
        yield server


@pytest.mark.parametrize(("cap", "each"), [({"max_cost": 1}, 0.25), ({}, 1.25)])
def test_the_cap_is_shared_by_all_classifiers_even_after_a_failed_call(
    nightly, upstream, cap, each
):
    billed = []

    def reply(text):
        if text == upstream.answered[0]:
            return 400, {}, {"error": {"message": "no"}}
        billed.append(each)
        return 200, {}, completion("code", usage={"cost": each})

    upstream.reply = reply
    nightly(1, run={"config": "router.yaml", **cap})
    assert sum(billed) == cap.get("max_cost", 5)


@pytest.mark.parametrize("cap", [{"max_cost": 1}, {}])
def test_after_one_reply_with_no_price_no_other_unpriced_call_is_made(nightly, upstream, cap):
    assert "The sample is incomplete" in str(nightly(1, run={"config": "router.yaml", **cap}))
    assert len(upstream.answered) == 1
