import pytest

from routelab import Workbench
from routelab.core.errors import DataError
from tests.support import cli, write_rows

TITLER = "You are a title generator. Reply with a few words."
AGENT = "You are agent {}. " + "Be careful. " * 100 + "Memory: title grouping is deferred."


@pytest.fixture
def lab(lab, tmp_path):
    systems = [TITLER] * 5 + [AGENT.format(number) for number in range(3)] + ["Be <b>brief</b>."]
    bodies = [
        {
            "model": "m",
            "messages": [{"role": "system", "content": it}, {"role": "user", "content": f"q{n}"}],
        }
        for n, it in enumerate(systems)
    ]
    lab.import_(write_rows(tmp_path / "requests.jsonl", bodies))
    return lab


def test_loose_tight_and_right_patterns_are_told_apart(lab):
    result = lab.try_patterns(["(?i)title", "(?i)title generation", "^You are a title"])
    counts = result.frame[["hits", "misses", "requests"]].to_numpy().tolist()
    assert counts == [[4, 1, 8], [0, 5, 0], [1, 4, 5]]
    assert result.misses["system"].tolist() == ["Be <b>brief</b>."]
    assert "<b>" not in result._repr_html_()
    assert result.plot().patches


def test_a_hit_deep_in_a_prompt_is_shown(lab):
    assert all(
        "Memory: «title» grouping" in it for it in lab.try_patterns("title").hits["matched"][1:]
    )


def test_modes_match_as_in_a_config(lab):
    ran = cli(
        "audit",
        "--pattern",
        "YOU ARE A TITLE",
        "--mode",
        "prefix",
        "--store",
        lab.store.name,
        "--json",
    )
    assert ran.json["patterns"][0]["requests"] == 5


@pytest.mark.parametrize(
    ("patterns", "mode", "cause"),
    [
        ("(?=a)", "regex", "RE2"),
        (" ", "prefix", "empty"),
        ([], "regex", "at least one"),
        ("a", "glob", "no mode"),
    ],
)
def test_an_unusable_pattern_is_explained(lab, patterns, mode, cause):
    with pytest.raises(DataError, match=cause):
        lab.try_patterns(patterns, mode=mode)


def test_text_can_be_withheld(lab):
    with Workbench(lab.store.name, include_text=False) as closed:
        result = closed.try_patterns("title")
    shown = f"{result!r}{result._repr_html_()}{result.to_dict()}"
    assert not any(word in shown for word in ("generator", "Memory", "brief"))
