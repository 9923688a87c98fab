"""Unified diffs of a config, which are safe to paste because their context shows no credential."""

import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

_CONTEXT_LINES = 3
_CREDENTIAL = re.compile(r"(?i)(key|token|secret|password|authorization|headers)['\"]?\s*:|://")
_KEY_LIKE = re.compile(r"\bsk-|[\w-]{32}")
_TUNED_SECTIONS = ("classifiers:", "routers:")

_Change = tuple[range, range]
"""The numbers of the lines that are removed, and of those that are added in their place."""


def diff(before: str, after: str, name: str) -> str:
    """Return a patch for `patch -p0`, or an empty string if the texts are equal."""
    old, new = (io.StringIO(text).readlines() for text in (before, after))
    private, lines = _private_lines(old), []
    hunks: list[list[_Change]] = []
    for removed, added in _changes(old, new):
        between = range(hunks[-1][-1][0].stop if hunks else 0, removed.start)
        if not hunks or len(between) > 2 * _CONTEXT_LINES or private.intersection(between):
            hunks.append([])
        hunks[-1].append((removed, added))
    for hunk in hunks:
        lines += _hunk_lines(hunk, old, new, private)
    name += "\t" * (" " in name)  # Or `patch` would end the name at its first space.
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in ([f"--- {name}\n", f"+++ {name}\n", *lines] if lines else [])
    )


def _private_lines(lines: list[str]) -> set[int]:
    """Find the lines that may hold a credential, or that lie outside the sections that are tuned."""
    private, hidden_below = set(), None
    for number, line in enumerate(lines):
        content = line.lstrip(" -")
        indent = len(line) - len(content)
        is_suspect = bool(_CREDENTIAL.search(line) or _KEY_LIKE.search(line))
        is_setting = content.strip() and not content.startswith("#")
        if is_setting and (hidden_below is None or indent <= hidden_below):
            is_other_section = indent == 0 and not line.startswith(_TUNED_SECTIONS)
            hidden_below = indent if is_suspect or is_other_section else None
        if is_suspect or hidden_below is not None:
            private.add(number)
    return private


def _hunk_lines(
    hunk: list[_Change], old: list[str], new: list[str], private: set[int]
) -> list[str]:
    start, stop, size = hunk[0][0].start, hunk[-1][0].stop, 0
    # Context is equal on both sides, since `patch` takes a shorter side for an end of the file.
    while size < _CONTEXT_LINES and private.isdisjoint((start - size - 1, stop + size)):
        size += 1
    above, below = min(size, start), old[stop : stop + size]
    old_span, new_span = (
        _span(range(first.start - above, last.stop + len(below)))
        for first, last in zip(hunk[0], hunk[-1], strict=True)
    )
    lines, at = [f"@@ -{old_span} +{new_span} @@\n"], start - above
    for removed, added in hunk:
        lines += [f" {line}" for line in old[at : removed.start]]
        lines += [f"-{old[number]}" for number in removed] + [f"+{new[number]}" for number in added]
        at = removed.stop
    return lines + [f" {line}" for line in below]


def _span(lines: range) -> str:
    return f"{lines.start + 1 if lines else lines.start},{len(lines)}"


def _changes(old: list[str], new: list[str]) -> list[_Change]:
    """Compare in three passes, since difflib may show an untouched line as removed and added again.

    Lines that may hold a key are matched first, then lines whose count is unchanged, then the rest.
    """
    counts = Counter(old), Counter(new)
    passes = [
        (_numbered(old, pairs_up), _numbered(new, pairs_up))
        for pairs_up in (_CREDENTIAL.search, lambda line: counts[0][line] == counts[1][line])
    ]
    changes = [(range(len(old)), range(len(new)))]
    for left, right in [*passes, (old, new)]:
        changes = [
            (a[i:j], b[k:m])
            for a, b in changes
            for kind, i, j, k, m in SequenceMatcher(
                None, left[a.start : a.stop], right[b.start : b.stop]
            ).get_opcodes()
            if kind != "equal"
        ]
    return changes


def _numbered(lines: list[str], pairs_up: Callable[[str], object]) -> Sequence[object]:
    """Number the repeats of each line, so that its nth matches only its nth in the other text."""
    seen: Counter[str] = Counter()
    tokens: list[object] = []
    for line in lines:
        seen[line] += 1
        tokens.append((line, seen[line]) if pairs_up(line) else object())
    return tokens
