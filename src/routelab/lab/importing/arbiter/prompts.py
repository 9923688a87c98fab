"""The prompt that Arbiter captures with a classifier's row, and the rubric in it."""

import re
from collections.abc import Mapping
from typing import Any

from routelab.classifiers.llm import DEFAULT_INSTRUCTIONS, REPLY_CONTRACT
from routelab.classifiers.remote import ESCAPE_DESCRIPTION
from routelab.config.classifiers import IMPLICIT_ESCAPE, Question, find_label
from routelab.lab.importing.arbiter.rationale import OLD_AXES

Rubric = dict[str, Any]
"""In the shape of `Classifier.rubrics`."""

DECISIONS_START = "decision questions ("
_KINDS = {"choice": "choice", "score": "levels", "noul": "yes_no"}
_FIRST_BUILDS = re.compile(re.escape(DEFAULT_INSTRUCTIONS[:-1]) + r": (.+)\.")
_ESCAPE_LINE = re.compile(rf"\n- none: {ESCAPE_DESCRIPTION} \(this means (.+)\)\.\s*\Z")
_DESCRIBED = re.compile(r"- \S+: ")
_QUESTION = re.compile(r"^.+ \[(choice|score|noul)\] -> axis (\w+)$", re.MULTILINE)
_OPTION = re.compile(r"^  - (?:\[\d+\] )?(.+?)(?:: (.*))?$", re.MULTILINE)
_YES = re.compile(r'(.*)^  - yes -> \w+="(.*)"$', re.MULTILINE | re.DOTALL)


def llm_rubric(prompt: str) -> Rubric:
    body = prompt.removesuffix(REPLY_CONTRACT)
    if listed := _FIRST_BUILDS.match(body):
        return {
            "kind": "choice",
            "labels": dict.fromkeys(listed[1].split(", "), ""),
            "escape": None,
        }
    if escape := _ESCAPE_LINE.search(body):
        body = body[: escape.start()]
    # Instructions may hold lists too. A blank line among the labels follows a description.
    _, *paragraphs = body.split("\n\n- ")
    lines = "- " + paragraphs.pop() if paragraphs else ""
    while paragraphs and _DESCRIBED.match(earlier := "- " + paragraphs.pop()) and earlier < lines:
        lines = f"{earlier}\n{lines}"
    entries = (line.strip().partition(": ") for line in f"\n{lines}".split("\n- ")[1:])
    labels = {name: description for name, _, description in entries}
    return {"kind": "choice", "labels": labels, "escape": escape and escape[1]}


def decisions_rubrics(prompt: str) -> dict[str, Rubric]:
    rubrics: dict[str, Rubric] = {}
    pieces = _QUESTION.split(prompt)
    for kind, axis, body in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        rubric = rubrics.setdefault(OLD_AXES.get(axis, axis), {"kind": _KINDS[kind], "labels": {}})
        if kind != "noul":
            rubric["labels"] |= dict(_OPTION.findall(body))
        elif yes := _YES.match(body):
            rubric["labels"][yes[2]] = yes[1].strip()
        if kind == "choice":
            # An escape that has a description of its own looks like any other option.
            marked = (
                name for name, meaning in rubric["labels"].items() if meaning == ESCAPE_DESCRIPTION
            )
            rubric["escape"] = next(marked, None)
    return rubrics


def decisions_prompt(questions: Mapping[str, Question]) -> str:
    """Build the prompt that Arbiter would capture for these questions."""
    blocks = [f"{DECISIONS_START}{len(questions)}, asked in one call):"]
    for name, question in sorted(questions.items()):
        options = [
            (f"[{n}] {level}", meaning)
            for n, (level, meaning) in enumerate(question.levels.items())
        ]
        if question.type == "choice":
            escape = find_label(question.escape or "", question.labels) or IMPLICIT_ESCAPE
            described = {escape: question.labels.get(escape) or ESCAPE_DESCRIPTION}
            options = sorted((question.labels | described).items())
        elif question.type == "noul":
            options = [(f'yes -> {question.axis}="{question.value}"', "")]
        lines = [f"{name} [{question.type}] -> axis {question.axis}"]
        lines += [f"  {question.instructions}"] if question.instructions else []
        lines += [
            f"  - {label}: {meaning}" if meaning else f"  - {label}" for label, meaning in options
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
