import copy
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from routelab.config.diffs import diff
from routelab.config.document import parse_document
from routelab.config.editing import Verbatim, append, insert, reorder, set_value, to_yaml, unset
from routelab.core.errors import ConfigError

SECRET = "sk-literal-key"
SCALARS = {
    "word": "word",
    "0.5": 0.5,
    "'a # b'": "a # b",
    '"x: {y}"': "x: {y}",
    "${UNSET_NAME}": "${UNSET_NAME}",
    "naïve 😀": "naïve 😀",
    "*shared": {"a": 1},
}
BLOCK_SCALARS = [
    ("|", ["one", "# two"], "one\n# two\n"),
    (">-", ["one", "two"], "one two"),
    ("|-", ["- one  "], "- one  "),
    ("", [], None),
]
texts = st.one_of(
    st.sampled_from(
        ["1e3", "089", "no", "null", "", "a: b", "- c", "x\n\n  y", "z\n", " #", "a,b"]
    ),
    st.text(st.characters(codec="utf-8", exclude_characters="$\ue000\ue001\ue002"), max_size=8),
)
values = st.recursive(
    texts | st.integers() | st.floats(0, 1) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("pqr"), inner),
    max_leaves=5,
)


class Writer:
    """Writes a random config in mixed styles, keeping what it means and its comments."""

    def __init__(self, random):
        self.random, self.comments = random, {}
        body, self.value = self.block_map(("top",), 2)
        head = f"# head\nbase: &shared {{a: 1}}\napi_key: {SECRET}\ntop:\n"
        text = f"{head}{body}last_key: {SECRET}" + random.choice(["", "\n", "\n\n# end\n"])
        self.value = {"base": {"a": 1}, "api_key": SECRET, "top": self.value, "last_key": SECRET}
        self.text = text.replace("\n", random.choice(["\n", "\r\n"]))

    def comment(self, place):
        if self.random.random() < 0.6:
            return ""
        self.comments[written := f"# note-{len(self.comments)}."] = place
        return f"  {written}"

    def above(self, place, indent):
        comment = self.comment(place).strip()
        return self.random.choice(["", "", "\n"]) + (
            f"{' ' * indent}{comment}\n" if comment else ""
        )

    def flow(self, depth=0):
        kind = self.random.choice(["scalar", "scalar", "list", "map"][: 4 if depth < 2 else 1])
        if kind == "scalar":
            written, value = self.random.choice(list(SCALARS.items()))
            return written, copy.deepcopy(value)
        parts = {key: self.flow(depth + 1) for key in "abc"[: self.random.randrange(4)]}
        if kind == "list":
            return f"[{', '.join(it for it, _ in parts.values())}]", [
                it for _, it in parts.values()
            ]
        pairs = ", ".join(f"{key}: {it}" for key, (it, _) in parts.items())
        return f"{{{pairs}}}", {key: it for key, (_, it) in parts.items()}

    def block_map(self, place, indent):
        text, value = "", {}
        for key in "abc"[: self.random.randint(1, 3)]:
            written, value[key] = self.after_mark((*place, key), indent, in_map=True)
            text += f"{self.above(place, indent)}{' ' * indent}{key}:{written}"
        return text, value

    def block_list(self, place, indent):
        text, value = "", []
        for index in range(self.random.randint(1, 4)):
            written, entry = self.after_mark((*place, index), indent, in_map=False)
            text += f"{self.above(place, indent)}{' ' * indent}-{written}"
            value.append(entry)
        return text, value

    def after_mark(self, place, indent, in_map):
        kind = self.random.choice(["flow", "text", "map", "list"][: 4 if len(place) < 4 else 2])
        if kind == "flow":
            written, value = self.flow()
            return f" {written}{self.comment(place[:-1])}\n", value
        comment = self.comment(place[:-1] if in_map else place)
        if kind == "text":
            header, lines, value = self.random.choice(BLOCK_SCALARS)
            body = "".join(f"{' ' * (indent + 4)}{line}\n" for line in lines)
            return f" {header}".rstrip() + f"{comment}\n{body}", value
        if kind == "list":
            inner = indent + (self.random.choice([0, 2]) if in_map else 2)
            body, value = self.block_list(place, inner)
        else:
            body, value = self.block_map(place, indent + 2)
            if not in_map and not comment and body.lstrip().startswith("a:"):
                return f" {body.lstrip()}", value
        return f"{comment}\n{body}", value


def places(value, place=("top",)):
    yield place, value
    if isinstance(value, dict | list) and value != {"a": 1}:
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(inner, (*place, step))


def at(value, place):
    for step in place:
        value = value[step]
    return value


def read(text):
    return parse_document(text, "config").value


def patched(before, change, name="router.yaml"):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(before.encode())
        subprocess.run(
            ["patch", "-p0", "-s", "--fuzz=0"], input=change.encode(), cwd=folder, check=True
        )
        return path.read_bytes().decode()


def check_edit(before, after):
    assert ("\n" not in after.replace("\r\n", "")) == ("\r\n" in before)
    change = diff(before, after, "router.yaml")
    assert SECRET not in change
    if change and shutil.which("patch"):
        assert patched(before, change) == after


@pytest.mark.slow
@settings(max_examples=40)
@given(st.randoms(use_true_random=True), values)
def test_setting_changes_one_value_and_keeps_the_rest(random, value):
    config = Writer(random)
    assert read(config.text) == config.value
    place, old = random.choice(list(places(config.value["top"])))
    if isinstance(old, dict) and old != {"a": 1} and random.random() < 0.7:
        old["new"] = {"inner": value}
        place = (*place, "new", "inner")
    else:
        at(config.value, place[:-1])[place[-1]] = value

    edited = set_value(config.text, place, value)

    assert read(edited) == config.value
    for comment, owner in config.comments.items():
        assert comment in edited or owner[: len(place)] == place
    check_edit(config.text, edited)


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_unsetting_takes_out_one_key_or_makes_it_null(random):
    config = Writer(random)
    keys = [place for place, _ in places(config.value["top"]) if isinstance(place[-1], str)]
    place = random.choice(keys[1:])

    edited = unset(config.text, place)

    found = read(edited)
    assert at(found, place[:-1]).pop(place[-1], None) is None
    del at(config.value, place[:-1])[place[-1]]
    assert found == config.value
    check_edit(config.text, edited)


def test_unsetting_leaves_no_null_unless_a_comment_or_an_anchor_needs_it():
    text = "base: &base {shadow: 1}\nown:\n  name: a\n  shadow: 0.1\n  axis: b\n"
    assert unset(text, ("own", "shadow")) == text.replace("  shadow: 0.1\n", "")
    noted = text.replace("0.1", "0.1  # a tenth")
    assert unset(noted, ("own", "shadow")) == noted.replace("0.1", "null")
    merged = text.replace("name: a", "<<: *base")
    assert read(unset(merged, ("own", "shadow")))["own"] == {"shadow": None, "axis": "b"}


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_reordering_moves_entries_and_keeps_every_comment(random):
    config = Writer(random)
    lists = [it for it in places(config.value["top"]) if isinstance(it[1], list)]
    for place, entries in lists[:1]:
        order = random.sample(range(len(entries)), random.randint(0, len(entries)))
        for slot, entry in zip(sorted(order), [entries[it] for it in order], strict=True):
            entries[slot] = entry

        edited = reorder(config.text, place, order)

        assert read(edited) == config.value
        assert all(comment in edited for comment in config.comments)
        check_edit(config.text, edited)


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), values)
def test_inserting_keeps_every_entry_and_comment(random, value):
    config = Writer(random)
    lists = [
        found for found in places(config.value["top"]) if found[1] and isinstance(found[1], list)
    ]
    for place, entries in random.sample(lists, min(len(lists), 1)):
        entries.insert(index := random.randrange(len(entries)), value)

        edited = insert(config.text, place, index, value)

        assert read(edited) == config.value
        assert all(comment in edited for comment in config.comments)
        check_edit(config.text, edited)


@settings(max_examples=60)
@given(st.randoms(use_true_random=True), st.lists(values, min_size=1, max_size=2))
def test_appending_keeps_every_entry_and_comment(random, more):
    config = Writer(random)
    lists = [found for found in places(config.value["top"]) if isinstance(found[1], list)]
    for place, entries in random.sample(lists, min(len(lists), 1)):
        entries += more

        edited = append(config.text, place, more)

        assert read(edited) == config.value
        assert all(comment in edited for comment in config.comments)
        check_edit(config.text, edited)


TUNED = f"""\
providers:
  host:
    odd_name: {SECRET[3:]}
classifiers:
- name: first
  type: llm
  config:
    a: 1
    headers:
      X-Odd: {SECRET[3:]}

      X-Other: {SECRET[3:]}
    b: 1
    c: 1
    # It was {SECRET}.
    d: 1
routers:
  - name: rules
    e: 1
    f: 1
    g: 1
    h: 1
"""


def test_a_diff_shows_three_lines_around_a_change():
    change = diff(TUNED, TUNED.replace("f: 1", "f: 2"), "router.yaml")
    assert change.endswith(
        "@@ -17,6 +17,6 @@\n routers:\n   - name: rules\n     e: 1\n"
        "-    f: 1\n+    f: 2\n     g: 1\n     h: 1\n"
    )


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is not on PATH")
@given(
    st.sets(st.sampled_from(["first", "llm", *(f" {key}: 1" for key in "abcdefgh")]), min_size=1)
)
def test_context_shows_no_credential_and_applies_exactly(edits):
    edited = TUNED
    for old in edits:
        edited = edited.replace(old, f"{old}0" if old < " e" else f"{old}\n    # More.")
    change = diff(TUNED, edited, "router.yaml")
    assert SECRET[3:] not in change
    assert patched(TUNED, change) == edited


@given(values)
def test_written_values_read_back_here_and_in_pyyaml(value):
    assert read(to_yaml([value])) == yaml.safe_load(to_yaml([value])) == [value]


def test_comments_move_with_their_entries():
    text = "rules:\n  # first-born\n  - a: 1  # one\n\n  # second\n  - b: 2\nnext: 3\n"
    moved = "rules:\n  # second\n  - b: 2\n\n  # first-born\n  - a: 1  # one\nnext: 3\n"
    assert reorder(text, ("rules",), [1, 0]) == moved


@pytest.mark.parametrize("place", [("a", "x"), ("b", "x"), ("c", "inner", "y")])
def test_an_edit_does_not_spread_through_an_anchor(place):
    text = "a: &one\n  x: 1\n  inner: {z: 2}\nb: *one  # shared\nc:\n  <<: *one\n"
    expected = read(text)
    at(expected, place[:-1])[place[-1]] = 5

    edited = set_value(text, place, 5)

    assert read(edited) == expected
    assert "# shared" in edited


def test_an_alias_that_moves_above_its_anchor_is_written_out_as_it_was_spelled(monkeypatch):
    monkeypatch.setenv("TEAM", "secret")
    text = (
        "key: &key sk-1\r\nalso: *key\r\nlist:\r\n"
        "- labels: &labels\r\n    007: Spies, of ${TEAM}\r\n    é: |\r\n      a\r\n      b\r\n    none:\r\n"
        "- labels: *labels  # the same\r\n"
    )

    edited = reorder(text, ("list",), [1, 0])

    assert read(edited) == read(text)
    assert "also: *key" in edited
    written = """{007: 'Spies, of ${TEAM}', é: "a\\nb\\n", none: null}"""
    assert f"list:\r\n- labels: {written}  # the same\r\n" in edited


def test_an_inherited_value_can_be_overridden():
    text = "a: &one {x: 1}\nb:\n  <<: *one\n"
    assert set_value(text, ("b", "x"), 2) == f"{text}  x: 2\n"


@pytest.mark.parametrize("place", [("a", 2), ("a", "x"), ("a", 0, "x"), ("b", 0)])
def test_a_place_that_cannot_exist_is_named(place):
    with pytest.raises(ConfigError, match="no place for"):
        set_value("a: [1]\nb: {}\n", place, 5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: {x: 1, y: '${KEY}'}\n", "a: {y: '${KEY}', x: 1}\n"),
        (
            "a:\n  # On x.\n  x: >\n    one\n\n  y:  # On y.\nb: 2\n",
            "a:\n  y:  # On y.\n\n  # On x.\n  x: >\n    one\nb: 2\n",
        ),
    ],
)
def test_a_map_is_reordered_with_its_comments_and_variables(text, expected):
    assert reorder(text, ("a",), [1, 0]) == expected


@pytest.mark.parametrize("order", [[0, 0], [0, 2]])
def test_an_impossible_order_is_refused(order):
    with pytest.raises(ConfigError, match="not a list with the entries"):
        reorder("a: [1, 2]\n", ("a",), order)


def test_variables_are_neither_filled_in_nor_made_from_prompt_text(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    edited = set_value("a: {key: ${KEY}}\n", ("b",), [{"text": Verbatim("Use ${KEY}.\nNow.")}])
    assert SECRET not in edited
    assert read(edited) == {"a": {"key": SECRET}, "b": [{"text": "Use ${KEY}.\nNow."}]}


def test_a_key_between_two_like_blocks_stays_out_of_the_diff():
    words = {f"word{number}": [number] for number in range(9)}
    text = to_yaml({"a": {"x": 1}, "api_key": SECRET, "b": {"words": words}})
    edited = set_value(set_value(text, ("b", "words"), 0), ("a", "words"), words)
    check_edit(text, edited)


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is not on PATH")
def test_a_json_config_with_a_space_in_its_name_is_patched():
    text = json.dumps({"a": {"x": [1, 2]}, "b": 2}, indent=1)
    edited = set_value(text, ("a", "x"), "new")
    assert read(edited) == {"a": {"x": "new"}, "b": 2}
    assert patched(text, diff(text, edited, "my router.yaml"), "my router.yaml") == edited
