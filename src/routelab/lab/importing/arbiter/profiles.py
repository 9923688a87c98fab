"""Which classifier wrote a row. Arbiter stores neither its name, its type nor an llm's axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

from routelab.classifiers.decisions import Decisions
from routelab.classifiers.llm import Llm
from routelab.config.classifiers import DecisionsEntry, LlmEntry
from routelab.config.loader import Config
from routelab.core.hashing import version_hash
from routelab.core.verdict import DEFAULT_AXIS, SET_AXES, label_key
from routelab.lab.importing.arbiter import prompts
from routelab.lab.importing.arbiter.content import PREVIEW_BYTES
from routelab.lab.importing.arbiter.prompts import Rubric
from routelab.lab.importing.arbiter.rationale import DECISIONS, LLM
from routelab.lab.importing.arbiter.source import Source
from routelab.lab.importing.arbiter.survey import Evidence, Survey

Target = tuple[str, str]
_NOT_ARBITERS = {"strip", "turn", "logprobs", "extra_body", "option_order", "match"}


class Declared(TypedDict):
    """A model classifier of a config, as JSON, so that later imports need not name the config."""

    name: str
    type: str
    targets: list[list[str]]
    prompt: str
    version: str | None
    """routelab's own, if a call with this prompt and target is the call that routelab makes."""
    definition: dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    name: str
    type: str | None
    version: str
    rubrics: dict[str, Rubric]
    """By axis. One that nothing describes is empty."""
    definition: dict[str, Any] | None
    shortest_cut: int = PREVIEW_BYTES


def declared_in(config: Config) -> list[Declared]:
    declared = []
    for entry in config.settings.classifiers:
        built: Llm | Decisions
        if isinstance(entry, LlmEntry):
            built = Llm(entry, config)
            prompt = built.prompt
        elif isinstance(entry, DecisionsEntry):
            built = Decisions(entry, config)
            prompt = prompts.decisions_prompt(entry.config.questions)
        else:
            continue
        same_call = len(built.targets) == 1 and not _NOT_ARBITERS & entry.config.model_fields_set
        declared.append(
            Declared(
                name=built.name,
                type=built.type,
                targets=[[it.provider_name, it.model] for it in built.targets],
                prompt=prompt,
                version=built.version if same_call else None,
                definition={
                    "rubrics": dict(built.rubrics),
                    "preparation": built.prepare.to_json(),
                    "gated": built.gated,
                    "fallback": built.fallback,
                },
            )
        )
    return declared


class Profiles:
    def __init__(self, source: Source, survey: Survey, declared: Sequence[Declared]) -> None:
        self._source = source
        self._survey = survey
        self._declared = declared
        self.candidates = cache(self._candidates)

    def _candidates(
        self,
        target: Target,
        epoch: str | None,
        prompt: bytes | None,
        kind: str | None,
        answer: str | tuple[str, ...],
    ) -> Sequence[Profile]:
        """The classifiers that could have written a row, in the order in which they run.

        `answer` is an llm's reply, the axes that a decision model answered, or empty.
        """
        if prompt is not None and (captured := self._from_prompt(target, prompt)):
            return captured
        evidence = self._survey.of[target]
        if not any(target):  # The call never had a target, so only a lone classifier is certain.
            if len(self._declared) == 1:
                return [self._from_config(self._declared[0], target, epoch)]
            return [Profile("unresolved", None, version_hash(epoch), {DEFAULT_AXIS: {}}, None)]
        # An epoch is one config, so a prompt that other rows of it kept is this row's too.
        kept = [it for when, it in evidence.prompts if when is not None and when == epoch]
        borrowed = [it for digest in kept for it in self._from_prompt(target, digest)]
        named = [self._from_config(it, target, epoch) for it in self._aimed_at(target)]
        for group in (borrowed, named):
            if fitting := [it for it in group if kind in (None, it.type) and _fits(it, answer)]:
                return fitting
        kind = kind or (DECISIONS if evidence.questions else LLM)
        guessed = self._guessed(target, epoch, kind, answer, evidence)
        same_axes = [
            it
            for it in named
            if it.type == kind and any(it.rubrics.keys() & guess.rubrics for guess in guessed)
        ]
        return same_axes or guessed

    def _aimed_at(self, target: Target) -> list[Declared]:
        return [it for it in self._declared if list(target) in it["targets"]]

    def _from_config(self, declared: Declared, target: Target, epoch: str | None) -> Profile:
        version = version_hash(declared["type"], target, epoch)
        return _named(declared, version, declared["definition"]["rubrics"])

    def _from_prompt(self, target: Target, digest: bytes) -> list[Profile]:
        if (prompt := self._source.body(digest)) is None:
            return []
        kind = DECISIONS if prompt.startswith(prompts.DECISIONS_START) else LLM
        version = version_hash(kind, target, digest.hex())
        of_kind = [it for it in self._declared if it["type"] == kind]
        aimed = [it for it in of_kind if list(target) in it["targets"] or not any(target)]
        if proven := [it for it in aimed if it["prompt"].strip() == prompt.strip()]:
            return [
                _named(
                    declared,
                    (any(target) and _own_version(declared)) or version,
                    declared["definition"]["rubrics"],
                )
                for declared in proven
            ]
        if kind == DECISIONS:
            rubrics = prompts.decisions_rubrics(prompt) or {DEFAULT_AXIS: {}}
            nearest = _nearest(aimed, rubrics)
        else:
            rubric = prompts.llm_rubric(prompt)
            labels = rubric["labels"].keys() - {rubric["escape"]}
            axis = self._survey.axis_of(labels, self._survey.of[target])
            alike = _nearest(of_kind, {"": rubric})
            axis = next(iter(alike["definition"]["rubrics"])) if alike else axis or DEFAULT_AXIS
            rubrics = {axis: rubric}
            on_axis = [it for it in aimed if axis in it["definition"]["rubrics"]]
            nearest = _nearest(on_axis, rubrics) or next(iter(on_axis), None)
        if nearest is not None:
            return [_named(nearest, version, rubrics)]
        definition = {"rubrics": rubrics, "preparation": {}, "gated": None, "fallback": None}
        return [Profile(_unnamed(kind, target), kind, version, rubrics, definition)]

    def _guessed(
        self,
        target: Target,
        epoch: str | None,
        kind: str,
        answer: str | tuple[str, ...],
        evidence: Evidence,
    ) -> list[Profile]:
        name, version = _unnamed(kind, target), version_hash(kind, target, epoch)
        if kind == DECISIONS:
            fitting = [(when, it) for when, it in evidence.questions if set(answer) <= set(it)]
            asked = [it for when, it in fitting if when == epoch] or [it for _, it in fitting[-1:]]
            return [
                Profile(name, kind, version, {it: _yes_no(evidence, it) for it in axes}, None)
                for axes in asked or [tuple(answer) or (DEFAULT_AXIS,)]
            ]
        if answer and (axis := self._survey.axis_of([str(answer)], evidence)):
            return [Profile(name, kind, version, {axis: {}}, None)]
        known = filter(None, (self._survey.axis_of([it], evidence) for it in evidence.replies))
        unmatched = evidence.unmatched[label_key(str(answer))]
        return [
            Profile(name, kind, version, {it: {"escape": answer} if it in unmatched else {}}, None)
            for it in dict.fromkeys(known) or [DEFAULT_AXIS]
        ]


def partly_recorded(rubrics: dict[str, Rubric]) -> list[str]:
    """Set axes with several yes-or-no questions, of which a rationale keeps only one."""
    return [
        axis
        for axis, rubric in rubrics.items()
        if axis in SET_AXES and rubric.get("kind") == "yes_no" and len(rubric["labels"]) > 1
    ]


def _own_version(declared: Declared) -> str | None:
    """A part of an answer must not pass for the whole, or `run` would never ask for the rest."""
    return None if partly_recorded(declared["definition"]["rubrics"]) else declared["version"]


def _unnamed(kind: str, target: Target) -> str:
    return f"{kind}:{target[1] or target[0] or 'unresolved'}"


def _named(declared: Declared, version: str, rubrics: dict[str, Rubric]) -> Profile:
    definition = declared["definition"]
    today = definition["rubrics"]
    for axis, rubric in rubrics.items():
        escape = today.get(axis, {}).get("escape")
        if (
            declared["type"] == DECISIONS
            and not rubric.get("escape")
            and escape in rubric.get("labels", ())
        ):
            rubric["escape"] = escape
    cap = definition["preparation"].get("max_input_chars", PREVIEW_BYTES)
    return Profile(
        declared["name"],
        declared["type"],
        version,
        rubrics,
        definition | {"rubrics": rubrics},
        min(cap, PREVIEW_BYTES),
    )


def _labels_of(rubrics: dict[str, Rubric]) -> set[str]:
    return {label_key(name) for it in rubrics.values() for name in it.get("labels", ())}


def _nearest(declared: Sequence[Declared], rubrics: dict[str, Rubric]) -> Declared | None:
    """The classifier that shares most of these labels, if one shares at least half."""
    ours = _labels_of(rubrics)
    shared = [len(ours & _labels_of(it["definition"]["rubrics"])) for it in declared]
    most = max(shared, default=0)
    return declared[shared.index(most)] if most and 2 * most >= len(ours) else None


def _fits(profile: Profile, answer: str | tuple[str, ...]) -> bool:
    if isinstance(answer, tuple):
        return set(answer) <= profile.rubrics.keys()
    return label_key(answer) in _labels_of(profile.rubrics)


def _yes_no(evidence: Evidence, axis: str) -> Rubric:
    """An axis that was answered with "no" and with one value was asked about that value."""
    answers = evidence.answers.get(axis, set())
    if None in answers and len(answers) == 2:
        return {"kind": "yes_no", "labels": dict.fromkeys(answers - {None}, "")}
    return {}
