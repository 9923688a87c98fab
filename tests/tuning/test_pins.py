"""What the tools say when sessions change their subject after they are pinned."""

import pytest

from routelab.core.wording import percent
from tests.tuning.worlds import TOKENS, World

PIN_ADVICE = "session_affinity: {enabled: false}"


def stored(lab, folder, wandering):
    """Each request has its own topic. Sessions of three share one, unless they are `wandering`."""
    world = World(0, skill=0.95)
    (path := folder / "router.yaml").write_text(world.config())
    rows = world.traffic(150, 150)
    rows["session"] = (
        rows.index // 3 if wandering else rows["label"] + (rows.index // 12).astype(str)
    )
    rows["timestamp"] = rows["timestamp"][0]
    lab.import_(rows, columns=TOKENS)
    lab.run(path, ["llm"], transport=world.provider)
    return path


@pytest.mark.parametrize("wandering", [True, False])
def test_pins_are_blamed_only_where_they_cost_accuracy(lab, tmp_path, wandering):
    result = lab.tune_routes(stored(lab, tmp_path, wandering))
    assert any(PIN_ADVICE in note for note in result.notes) == wandering
    assert f"{percent(result['after']['route_accuracy'])} reach the right" in result.conclusion()
    assert result["before"] == result["after"]


def test_the_advice_about_pins_can_be_followed(lab, tmp_path):
    path = stored(lab, tmp_path, wandering=True)
    (copy := tmp_path / "copy.yaml").write_text(path.read_text() + PIN_ADVICE)
    result = lab.replay(copy, against=path)
    before, after = result["before"], result["after"]
    assert after["accuracy"] == pytest.approx(lab.compare("llm").frame["accuracy"].iloc[0])
    assert before["accuracy"] < 0.65
    assert after["classifier_calls_per_1000"] == pytest.approx(
        3 * before["classifier_calls_per_1000"]
    )
