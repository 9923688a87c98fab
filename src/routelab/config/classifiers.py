"""The schema of a config's `classifiers` list."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from routelab.config.corrections import Correction
from routelab.config.fields import (
    DURATION,
    TEXT,
    Name,
    Probability,
    Seconds,
    Section,
    Text,
    Written,
    as_written,
)
from routelab.core.errors import suggest
from routelab.core.matching import Mode, compile_matcher, compile_regex
from routelab.core.preparation import Block
from routelab.core.verdict import DEFAULT_AXIS, REQUEST_KIND, SET_AXES, UNMATCHED, Offers, label_key

DEFAULT_MAX_INPUT_CHARS = 8192
DEFAULT_TIMEOUT = 10.0
IMPLICIT_ESCAPE = "other"
MAX_OPTIONS = 255
MAX_LEVELS = 10


def _rubric(value: Any) -> dict[str, Any]:
    """Read any mix of names, `name: description` pairs and `{name, description}` maps."""
    if not isinstance(value, list | dict):
        raise ValueError("must be a list of names, or a map of name to description")
    pairs: list[tuple[Any, Any]] = []
    for entry in value if isinstance(value, list) else [{k: v} for k, v in value.items()]:
        if not isinstance(entry, dict):
            pairs.append((entry, ""))
        elif isinstance(value, list) and "name" in entry and set(entry) <= {"name", "description"}:
            pairs.append((entry["name"], entry.get("description")))
        else:
            pairs.extend(entry.items())
    rubric: dict[str, Any] = {}
    seen = set()
    for written, description in pairs:
        name = as_written(written)
        if not isinstance(name, str) or not name.strip():
            raise ValueError("has an entry with no name")
        if label_key(name) == UNMATCHED:
            raise ValueError(f'has "{name}", which is reserved for an escape')
        if label_key(name) in seen:
            raise ValueError(f'has "{name}" twice (case is ignored)')
        seen.add(label_key(name))
        rubric[name] = "" if description is None else description
    return rubric


def _levels(value: Any) -> dict[str, Any]:
    if not isinstance(value, list) or len(value) < 2:
        raise ValueError("must be a list of at least two levels, from low to high")
    return _rubric(value)


Axis = Annotated[Name, AfterValidator(label_key)]
_DESCRIBED = {"type": "object", "additionalProperties": {"type": [*TEXT["type"], "null"]}}
_LISTED = {"type": "array", "items": {"anyOf": [TEXT, _DESCRIBED]}}
Rubric = Annotated[
    dict[str, Text], BeforeValidator(_rubric), Written({"anyOf": [_LISTED, _DESCRIBED]})
]
Levels = Annotated[dict[str, Text], BeforeValidator(_levels), Written(_LISTED | {"minItems": 2})]


def find_label(name: str, labels: Iterable[str]) -> str | None:
    """Return the configured spelling of `name`, ignoring case."""
    return next((label for label in labels if label.lower() == name.lower()), None)


def _check_escape(escape: str | None, labels: Iterable[str]) -> None:
    if escape is not None and find_label(escape, labels) is None:
        hint = suggest(escape, labels, "labels")
        raise ValueError(f'has escape "{escape}", which is not one of its labels. {hint}')


class Pattern(Section):
    mode: Mode = "prefix"
    pattern: Text

    @model_validator(mode="before")
    @classmethod
    def _bare_text_is_a_prefix(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"pattern": data}

    def check(self) -> None:
        compile_matcher(self.mode, self.pattern)


class Strip(Section):
    """A block to remove from the input: `<tag>...</tag>`, a literal text, or a pattern's matches."""

    tag: Name | None = None
    text: Name | None = None
    regex: Name | None = None

    def as_pair(self) -> Block:
        if self.tag is not None:
            return "tag", self.tag.strip("<>")
        return ("text", self.text) if self.text is not None else ("regex", self.regex or "")

    def check(self) -> None:
        self.require_one_of("tag", "text", "regex")
        if self.regex is not None:
            compile_regex(self.regex)


class Threshold(Section):
    at_least: Probability
    version: Name | None = None
    """The classifier's version when the threshold was measured. Another is a load error."""
    model_version: Name | None = None
    """The model that answered then. An answer from another is declined."""
    # Not in the repr, which is hashed into stored versions of the merge.
    correction: Name | None = Field(default=None, repr=False)
    """The id of the axis's correction then, if it had one. Another is a load error."""


class Options(Section):
    """The part of `config:` that every classifier type has."""

    match: list[Pattern] = Field(default=[], min_length=1)
    """Patterns, any of which gives `value` and `request_kind` with confidence 1."""
    value: Name | None = None
    request_kind: Name | None = None
    where: list[Literal["system", "messages", "all", "input"]] = ["system"]
    """Where `match` looks. `input` is the text that the classifier reads."""
    decisive: bool = False
    max_input_chars: int | None = None
    """Negative for no cap. Default: 8192 where a model is called, else none."""
    strip: list[Strip] = []
    turn: Literal["first", "last"] = "first"
    correction: dict[Axis, Correction] = {}
    """By axis, a correction of its probabilities. `routelab tune calibration` writes it."""
    threshold: Probability | dict[Axis, Threshold] | None = None

    @field_validator("match", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @field_validator("max_input_chars", mode="before")
    @classmethod
    def _cap_is_not_zero(cls, value: Any) -> Any:
        if isinstance(value, bool) or value == 0:
            raise ValueError("must be a positive number of characters, or negative for no cap")
        return value

    @property
    def tuned_keys(self) -> list[str]:
        """The keys that are set, of those that fit only this version of the classifier."""
        return [key for key in ("threshold", "correction") if getattr(self, key) not in (None, {})]

    def thresholds_on(self, axes: Iterable[str]) -> dict[str, Threshold]:
        """The thresholds by axis. A bare number holds for all of `axes`."""
        if isinstance(self.threshold, int | float):
            return dict.fromkeys(axes, Threshold(at_least=self.threshold))
        return self.threshold or {}

    def check(self) -> None:
        if self.match and self.value is None and self.request_kind is None:
            raise ValueError('has "match" but neither "value" nor "request_kind" beside it')


def _without_blanks(groups: dict[str, list[str | None] | None]) -> dict[str, list[str]]:
    return {value: [word for word in words or [] if word] for value, words in groups.items()}


class HeuristicOptions(Options):
    keywords: dict[str, list[Text | None] | None] = {}
    detectors: dict[str, list[Text | None] | None] = {}
    words: dict[str, list[Text | None] | None] = {}
    """Like `keywords`, but each must be a whole word."""
    detect: list[Literal["tool_use", "attachment", "long_context", "vision"]] = Field(
        default=[], min_length=1
    )
    long_context_tokens: PositiveInt | None = None

    @property
    def substrings(self) -> dict[str, list[str]]:
        return _without_blanks(self.keywords or self.detectors)

    @property
    def whole_words(self) -> dict[str, list[str]]:
        return _without_blanks(self.words)

    @property
    def groups(self) -> dict[str, list[str]]:
        """The keywords of both kinds, by the value that they give."""
        substrings, words = self.substrings, self.whole_words
        return {
            value: [*substrings.get(value, ()), *words.get(value, ())]
            for value in substrings | words
        }

    def check(self) -> None:
        super().check()
        if not (self.groups or self.match or self.detect):
            raise ValueError('needs at least one of "keywords", "words", "match" and "detect"')
        if "long_context" in self.detect and self.long_context_tokens is None:
            raise ValueError('detects long_context, which needs "long_context_tokens"')


class RemoteOptions(Options):
    alias: Name | None = None
    model: Name | None = None
    fallback: Name | None = None
    timeout: Annotated[Seconds | None, Written({"anyOf": [DURATION, {"type": "number"}]})] = None
    option_order: Literal["sorted", "declared"] = "sorted"
    extra_body: dict[str, Any] = {}
    max_response_bytes: PositiveInt | None = None

    @field_validator("timeout", mode="before")
    @classmethod
    def _a_bare_number_is_absent(cls, value: Any) -> Any:
        # Arbiter ignores it, so such configs exist; the loader's advice points it out.
        return None if isinstance(value, int | float) else value

    def check(self) -> None:
        super().check()
        self.require_one_of("alias", "model")


class LlmOptions(RemoteOptions):
    labels: Rubric = Field(min_length=1)
    escape: Name | None = None
    instructions: Text = ""
    logprobs: bool = False
    reply: Literal["label", "scores"] = "label"
    """`scores` asks for a JSON object with a score for every label."""
    rationale: bool = True
    max_output_tokens: PositiveInt | None = None

    def check(self) -> None:
        super().check()
        _check_escape(self.escape, self.labels)


class Question(Section):
    axis: Axis
    type: Literal["choice", "score", "noul"] = "choice"
    instructions: Text = ""
    labels: Rubric = {}
    escape: Name | None = None
    levels: Levels = {}
    value: Name | None = None

    def check(self) -> None:
        needed = {"choice": "labels", "score": "levels", "noul": "value"}[self.type]
        allowed = {needed, "escape"} if self.type == "choice" else {needed}
        for key in ("labels", "escape", "levels", "value"):
            if key not in allowed and getattr(self, key):
                raise ValueError(f'is a {self.type} question, which takes "{needed}", not "{key}"')
        if not getattr(self, needed):
            raise ValueError(f'is a {self.type} question, which needs "{needed}"')
        if self.value is not None and label_key(self.value) == UNMATCHED:
            raise ValueError(f'has the value "{self.value}", which is reserved for an escape')
        if self.escape is None and find_label(IMPLICIT_ESCAPE, self.labels):
            raise ValueError(
                f'has the label "{IMPLICIT_ESCAPE}", which is added as the escape when none is '
                f"named. Rename it, or add `escape: {IMPLICIT_ESCAPE}`"
            )
        _check_escape(self.escape, self.labels)
        options = len(self.labels) + (1 if self.escape is None else 0)
        if options > MAX_OPTIONS:
            raise ValueError(
                f"has {options:,} options, its escape included, but a decision model takes "
                f"at most {MAX_OPTIONS}"
            )
        if len(self.levels) > MAX_LEVELS:
            raise ValueError(
                f"has {len(self.levels):,} levels, but a decision model takes at most {MAX_LEVELS}"
            )


class DecisionsOptions(RemoteOptions):
    questions: dict[str, Question] = Field(min_length=1)

    def check(self) -> None:
        super().check()
        asked: dict[str, str] = {}
        for name, question in self.questions.items():
            if question.axis in asked and question.axis not in SET_AXES:
                first = asked[question.axis]
                raise ValueError(f'asks both "{first}" and "{name}" about {question.axis}')
            asked[question.axis] = name
        if self.match and self.value is not None and len(asked) > 1:
            raise ValueError(
                'has a "match" with a "value" but several axes. Put the match in a heuristic'
            )


class AuditOptions(Section):
    teacher: Name
    share: Probability = 0.02
    max_disagreement: Probability | None = None
    """The bound to hold it to. Default: the model's own, if that is on disagreement."""


class LocalOptions(Options):
    model_path: Name
    labels: list[Name] = []
    """For an ONNX sequence classifier: names for its classes, in their order."""
    audit: AuditOptions | None = None


def _importable(name: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name) or ".py:" in name:
        raise ValueError('must be a module and a name in it, as in "my_models:classify"')
    return name


Importable = Annotated[Name, AfterValidator(_importable)]


class PythonOptions(Options):
    callable: Importable
    """`module:name` of a function on a list of texts, or of a fitted scikit-learn classifier."""
    labels: Rubric = {}
    """All that it may answer. Default: anything."""
    escape: Name | None = None
    trained_on: Importable | None = None
    """`module:name` of the texts that it was fitted on, which no figure then counts."""
    version: Name | None = None
    """Takes the place of the hash of its code and data."""
    timeout: Annotated[Seconds, Written(DURATION)] = DEFAULT_TIMEOUT
    """How long a gateway waits for it."""

    def check(self) -> None:
        super().check()
        if self.labels:
            _check_escape(self.escape, self.labels)


class Entry(Section):
    provider_type: ClassVar[str | None] = None
    """The type of provider that it calls, if that is no chat provider."""
    default_axis: ClassVar[str] = DEFAULT_AXIS

    name: Name
    axis: Axis | None = None
    type: str
    only_if_unset: bool = False
    """It is skipped if the classifiers before it have filled all of its axes."""
    on_demand: bool = False
    """It fills no axis, and runs only when a rule or a router names it."""
    only_in_ai_mode: bool = False
    """It runs only if `routing.automatic.mode` is ai, and never for a request that names a model."""
    shadow: Probability | None = None
    """A gateway runs it on this share of requests, for the record alone."""
    config: Options

    @property
    def serves(self) -> bool:
        """Whether the merge asks it, as opposed to a rule or a shadow."""
        return not self.on_demand and self.shadow is None

    @property
    def own_offers(self) -> Offers:
        """What its type can answer, apart from `match`. A judge with no labels says yes or no."""
        labels = getattr(self.config, "labels", ("yes", "no"))
        return {self.axis or self.default_axis: tuple(labels)}

    @property
    def offers(self) -> Offers:
        offers, options = self.own_offers, self.config
        first = next(iter(offers), "")
        if options.value and (labels := offers.get(first)) is not None:
            offers[first] = (*labels, options.value)
        return offers | ({REQUEST_KIND: (options.request_kind,)} if options.request_kind else {})


class HeuristicEntry(Entry):
    type: Literal["heuristic", "capability_detector"]
    config: HeuristicOptions

    @property
    def own_axis(self) -> str:
        return "capabilities" if self.type == "capability_detector" else self.axis or DEFAULT_AXIS

    @property
    def own_offers(self) -> Offers:
        labels = (*self.config.groups, *(fact for fact in self.config.detect if fact != "vision"))
        return {self.own_axis: labels} if labels or self.config.value else {}

    def check(self) -> None:
        if self.only_if_unset:
            raise ValueError(f'has "only_if_unset", but a {self.type} makes no call to save')
        if self.type == "capability_detector" and self.axis is not None:
            raise ValueError('has an "axis", but a capability_detector always fills capabilities')
        if self.config.detect and self.own_axis != "capabilities":
            raise ValueError('has "detect", which works only on the capabilities axis')


class LlmEntry(Entry):
    type: Literal["llm"]
    config: LlmOptions


class DecisionsEntry(Entry):
    provider_type = "decisions"

    type: Literal["decisions"]
    config: DecisionsOptions

    @property
    def own_offers(self) -> Offers:
        offers: Offers = {}
        for question in self.config.questions.values():
            # As in Arbiter, a level does not count as a tag that can be given.
            levels = question.levels if question.axis != "tags" else ()
            labels = (*question.labels, *levels, *filter(None, [question.value]))
            offers[question.axis] = (*(offers.get(question.axis) or ()), *labels)
        return offers

    def check(self) -> None:
        if self.axis is not None:
            raise ValueError('has an "axis", but each of its questions names its own')


class LocalEntry(Entry):
    type: Literal["local"]
    config: LocalOptions

    @property
    def own_offers(self) -> Offers:
        return {self.axis: tuple(self.config.labels) or None} if self.axis else {}


class PythonEntry(Entry):
    type: Literal["python"]
    config: PythonOptions

    @property
    def own_offers(self) -> Offers:
        return {self.axis or DEFAULT_AXIS: tuple(self.config.labels) or None}
