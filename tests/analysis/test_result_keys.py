"""Every result reads like the dictionary that `--json` prints."""

import pytest

from routelab import Router
from tests.cli.test_every_command import router, topics, traffic
from tests.support import write_config, write_rows


def test_a_result_answers_in_and_can_be_listed(lab, tmp_path):
    imported = lab.import_(write_rows(tmp_path / "rows.jsonl", traffic(topics(3))))
    decision = Router.from_config(write_config(tmp_path, router(topics(3)))).route("item 1")

    assert "items" in imported
    assert imported["items"] == imported.items == 60
    for result in (imported, lab.overview(), lab.compare(), lab.calibration(), decision):
        assert "no such key" not in result
        assert list(result) == list(result.to_dict())
        assert dict(result) == result.to_dict()
        with pytest.raises(KeyError):
            result["no such key"]
