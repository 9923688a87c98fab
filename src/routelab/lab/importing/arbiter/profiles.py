"""Infers which classifier wrote a row, since Arbiter stores no name, type or llm's axis."""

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
from routelab.core.wrapping import VERBATIM
from routelab.lab.importing.arbiter import prompts
from routelab.lab.importing.arbiter.content import PREVIEW_BYTES
from routelab.lab.importing.arbiter.prompts import Rubric
from routelab.lab.importing.arbiter.rationale import DECISIONS, LLM
from routelab.lab.importing.arbiter.source import Source
from routelab.lab.importing.arbiter.survey import Evidence, Survey

Target = tuple[str, str]
_OPTIONS_ARBITER_LACKS = {"strip", "turn", "logprobs", "extra_body", "option_order", "match"}


class Declared(TypedDict):
    """A model classifier of a config, as JSON, so that later imports need not name the config."""

    name: str
    type: str
    targets: list[list[str]]
    prompt: str
    version: str | None
    """routelab's version of the classifier, if routelab would make exactly Arbiter's call."""
    definition: dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    name: str
    type: str | None
    version: str
    rubrics: dict[str, Rubric]
    """The rubric of each axis, which is empty if it is unknown."""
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
        same_call = (
            len(built.targets) == 1 and not _OPTIONS_ARBITER_LACKS & entry.config.model_fields_set
        )
        declared.append(
            Declared(
                name=built.name,
                type=built.type,
                targets=[[target.provider_name, target.model] for target in built.targets],
                prompt=prompt,
                version=built.version if same_call else None,
                definition={
                    "rubrics": dict(built.rubrics),
                    "preparation": built.prepare.to_json() | VERBATIM.to_json(),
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
        """List the classifiers that could have written a row, in the order in which they run.

        `answer` is an llm's reply, the axes that a decision model answered, or empty.
        """
        if prompt is not None and (captured := self._from_prompt(target, prompt)):
            return captured
        evidence = self._survey.by_target[target]
        if not any(target):  # The call never had a target, so only a lone classifier is certain.
            if len(self._declared) == 1:
                return [_from_config(self._declared[0], target, epoch)]
            return [Profile("unresolved", None, version_hash(epoch), {DEFAULT_AXIS: {}}, None)]
        # An epoch is one config, so a prompt captured with its other rows is this row's too.
        from_same_epoch: list[Profile] = []
        for row_epoch, digest in evidence.prompts:
            if epoch is not None and row_epoch == epoch:
                from_same_epoch += self._from_prompt(target, digest)
        declared = [entry for entry in self._declared if list(target) in entry["targets"]]
        named = [_from_config(entry, target, epoch) for entry in declared]
        for group in (from_same_epoch, named):
            of_kind = (profile for profile in group if kind in (None, profile.type))
            if fitting := [profile for profile in of_kind if _fits(profile, answer)]:
                return fitting
        kind = kind or (DECISIONS if evidence.questions else LLM)
        guessed = self._guessed(target, epoch, kind, answer, evidence)
        axes = {axis for guess in guessed for axis in guess.rubrics}
        same_axes = (profile for profile in named if axes & profile.rubrics.keys())
        return [profile for profile in same_axes if profile.type == kind] or guessed

    def _from_prompt(self, target: Target, digest: bytes) -> list[Profile]:
        if (prompt := self._source.body(digest)) is None:
            return []
        kind = DECISIONS if prompt.startswith(prompts.DECISIONS_START) else LLM
        version = version_hash(kind, target, digest.hex())
        of_kind = [entry for entry in self._declared if entry["type"] == kind]
        possible = [
            entry for entry in of_kind if list(target) in entry["targets"] or not any(target)
        ]
        if same_prompt := [
            entry for entry in possible if entry["prompt"].strip() == prompt.strip()
        ]:
            return [
                _declared_profile(entry, (any(target) and _own_version(entry)) or version)
                for entry in same_prompt
            ]
        if kind == DECISIONS:
            rubrics = prompts.decisions_rubrics(prompt) or {DEFAULT_AXIS: {}}
            nearest = _nearest(possible, rubrics)
        else:
            rubric = prompts.llm_rubric(prompt)
            labels = rubric["labels"].keys() - {rubric["escape"]}
            axis = self._survey.axis_of(labels, self._survey.by_target[target])
            alike = _nearest(of_kind, {"": rubric})
            axis = next(iter(alike["definition"]["rubrics"])) if alike else axis or DEFAULT_AXIS
            rubrics = {axis: rubric}
            on_axis = [entry for entry in possible if axis in entry["definition"]["rubrics"]]
            nearest = _nearest(on_axis, rubrics) or next(iter(on_axis), None)
        if nearest is not None:
            return [_declared_profile(nearest, version, rubrics)]
        reading = VERBATIM.to_json()
        definition = {"rubrics": rubrics, "preparation": reading, "gated": None, "fallback": None}
        return [Profile(_name_after_model(kind, target), kind, version, rubrics, definition)]

    def _guessed(
        self,
        target: Target,
        epoch: str | None,
        kind: str,
        answer: str | tuple[str, ...],
        evidence: Evidence,
    ) -> list[Profile]:
        name, version = _name_after_model(kind, target), version_hash(kind, target, epoch)
        if kind == DECISIONS:
            fitting = [
                (seen, axes) for seen, axes in evidence.questions if set(answer) <= set(axes)
            ]
            asked = [axes for seen, axes in fitting if seen == epoch]
            asked = asked or [axes for _, axes in fitting[-1:]]
            return [
                Profile(name, kind, version, {axis: _yes_no(evidence, axis) for axis in axes}, None)
                for axes in asked or [tuple(answer) or (DEFAULT_AXIS,)]
            ]
        if answer and (axis := self._survey.axis_of([str(answer)], evidence)):
            return [Profile(name, kind, version, {axis: {}}, None)]
        known = (self._survey.axis_of([reply], evidence) for reply in evidence.replies)
        escapes = {axis: {"escape": answer} for axis in evidence.unmatched[label_key(str(answer))]}
        return [
            Profile(name, kind, version, {axis: escapes.get(axis, {})}, None)
            for axis in dict.fromkeys(filter(None, known)) or [DEFAULT_AXIS]
        ]


def partly_recorded(rubrics: dict[str, Rubric]) -> list[str]:
    """List the set axes with several yes-or-no questions, of which Arbiter records only one."""
    return [
        axis
        for axis, rubric in rubrics.items()
        if axis in SET_AXES and rubric.get("kind") == "yes_no" and len(rubric["labels"]) > 1
    ]


def _own_version(declared: Declared) -> str | None:
    """A part of an answer must not pass for the whole, or `run` would never ask for the rest."""
    return None if partly_recorded(declared["definition"]["rubrics"]) else declared["version"]


def _name_after_model(kind: str, target: Target) -> str:
    return f"{kind}:{target[1] or target[0] or 'unresolved'}"


def _from_config(declared: Declared, target: Target, epoch: str | None) -> Profile:
    return _declared_profile(declared, version_hash(declared["type"], target, epoch))


def _declared_profile(
    declared: Declared, version: str, rubrics: dict[str, Rubric] | None = None
) -> Profile:
    """`rubrics` are those of a captured prompt, which may be older than the config."""
    definition = declared["definition"]
    configured = definition["rubrics"]
    rubrics = rubrics or configured
    for axis, rubric in rubrics.items():
        escape = configured.get(axis, {}).get("escape")
        lacks_escape = declared["type"] == DECISIONS and not rubric.get("escape")
        if lacks_escape and escape in rubric.get("labels", ()):
            rubric["escape"] = escape
    cap = min(definition["preparation"].get("max_input_chars", PREVIEW_BYTES), PREVIEW_BYTES)
    definition = definition | {"rubrics": rubrics}
    return Profile(declared["name"], declared["type"], version, rubrics, definition, cap)


def _labels_of(rubrics: dict[str, Rubric]) -> set[str]:
    return {label_key(name) for rubric in rubrics.values() for name in rubric.get("labels", ())}


def _nearest(declared: Sequence[Declared], rubrics: dict[str, Rubric]) -> Declared | None:
    """Find the classifier that shares most of these labels, if one shares at least half."""
    ours = _labels_of(rubrics)
    shared = [
        len(ours & _labels_of(classifier["definition"]["rubrics"])) for classifier in declared
    ]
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
