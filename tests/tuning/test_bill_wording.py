"""What the sentence about money says when the bill rises."""

import yaml

from tests.tuning.worlds import World

CAUSE = "The rise is all for the models that answer"


def test_a_rise_is_put_down_to_the_answering_models_only_if_it_is_theirs(lab, tmp_path):
    world = World(0)
    world.prices |= {"small": 1, "mid": 2, "big": 50}
    world.rules = dict.fromkeys(world.rules, "small")
    path = world.stored_without_calls(lab, tmp_path, count=60, labels=30)

    shadowed = yaml.safe_load(path.read_text())
    shadowed["classifiers"][1] |= {"on_demand": False, "shadow": 1.0}
    said = lab.replay(shadowed, path).conclusion()
    assert "the bill rises" in said and CAUSE not in said

    world.rules = dict.fromkeys(world.rules, "big")
    assert f"{CAUSE}." in lab.replay(yaml.safe_load(world.config()), path).conclusion()
