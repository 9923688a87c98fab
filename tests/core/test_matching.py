from itertools import groupby
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.core.matching import Mode, compile_finder, compile_matcher

TEXT = "  Intro line\n second LINE \n \n\nNew paragraph\n"


@pytest.mark.parametrize(
    ("mode", "pattern", "found"),
    [
        ("prefix", "intro", "Intro"),
        ("prefix", "second", None),
        ("prefix", " intro", None),
        ("exact", TEXT.upper().strip(), TEXT),
        ("exact", "intro line", None),
        ("line_prefix", "SECOND", "second"),
        ("line_exact", " second line", " second LINE "),
        ("line_exact", "second", None),
        ("paragraph_prefix", "new", "New"),
        ("paragraph_prefix", "second", None),
        ("paragraph_exact", "intro line\n second line", "  Intro line\n second LINE "),
        ("paragraph_exact", "intro line", None),
        ("regex", "L.NE", "LINE"),
        ("regex", "intro", None),
        ("regex", "(?i)intro", "Intro"),
        ("regex", "paragraph$", None),
    ],
)
def test_the_seven_modes(mode, pattern, found):
    span = compile_finder(mode, pattern)(TEXT)
    assert (span and TEXT[slice(*span)]) == found
    assert compile_matcher(mode, pattern)(TEXT) is (found is not None)


@given(st.text("aB \n", max_size=14), st.sampled_from(["a", "Ab", "a b", "a\nb"]))
def test_plain_modes_agree_with_splitting_the_text(text, pattern):
    lines = text.lower().split("\n")
    paragraphs = ["\n".join(run) for _, run in groupby(lines, lambda it: not it.strip())]
    for unit, parts in {"": [text.lower()], "line_": lines, "paragraph_": paragraphs}.items():
        starts = any(it.lstrip().startswith(pattern.lower()) for it in parts)
        equals = any(it.strip() == pattern.lower() for it in parts)
        assert compile_matcher(f"{unit}prefix", pattern)(text) is starts
        assert compile_matcher(f"{unit}exact", pattern)(text) is equals


def test_spans_count_characters_even_after_half_an_emoji():
    assert compile_finder("regex", "é+")("日本\ud83d éé") == (4, 6)


@pytest.mark.parametrize("mode", get_args(Mode))
def test_an_empty_pattern_is_refused_and_empty_text_never_matches(mode):
    assert not compile_matcher(mode, ".*")("")
    with pytest.raises(ValueError, match="is empty"):
        compile_matcher(mode, " ")


@pytest.mark.parametrize("pattern", ["(?<=a)b", r"(a)\1", "(", "(a{1000}){1000}"])
def test_what_re2_cannot_run_in_linear_time_is_refused(pattern):
    with pytest.raises(ValueError, match="not a valid RE2 pattern"):
        compile_matcher("regex", pattern)


def test_what_would_hang_a_backtracking_engine_ends():
    assert not compile_matcher("regex", "(a+)+$")("a" * 200_000 + "!")
    assert not compile_matcher("paragraph_exact", "a")(
        ("\n" + " " * 1000 + "b") * 200 + " \n" * 100_000
    )
