"""`llm`: a chat model that must reply with one label."""

from typing import Any

from routelab.classifiers.logprobs import label_mass
from routelab.classifiers.remote import ESCAPE_DESCRIPTION, Remote
from routelab.config.classifiers import LlmEntry, find_label
from routelab.config.loader import Config
from routelab.core.verdict import DEFAULT_AXIS, SET_AXES, Outcome, Verdict, encode_set
from routelab.providers.chat import answer_text, chat_call, output_limit, reply_tokens
from routelab.providers.targets import Target
from routelab.providers.wire import Call

# These two are Arbiter's protocol: a verdict holds for a gateway only if the prompt is the same.
DEFAULT_INSTRUCTIONS = "Classify the user's message into exactly one of these categories."
REPLY_CONTRACT = (
    "Reply with the single matching word and nothing else — no punctuation, no explanation."
)
MAX_TOKENS = 16
_LEAST_LONE_MASS = 0.01


class Llm(Remote):
    def __init__(self, entry: LlmEntry, config: Config) -> None:
        super().__init__(entry, [entry.axis or DEFAULT_AXIS], config)
        options = entry.config
        self._labels = self._in_order(options.labels)
        self._escape = find_label(options.escape, options.labels) if options.escape else None
        self._logprobs = options.logprobs
        self._max_tokens = options.max_output_tokens or MAX_TOKENS
        # A reasoning model is given room to think, and may use all of it.
        self.expected_output_tokens = output_limit(options.extra_body) or self._max_tokens
        self._spellings = {label.strip().lower(): label for label in options.labels}
        lines = [
            f"- {label}: {description}" if description else f"- {label}"
            for label, description in self._labels.items()
        ]
        if self._escape is not None:
            self._spellings.setdefault("none", self._escape)
            lines.append(f"- none: {ESCAPE_DESCRIPTION} (this means {self._escape}).")
        instructions = options.instructions or DEFAULT_INSTRUCTIONS
        self.prompt = "\n\n".join([instructions, "\n".join(lines), REPLY_CONTRACT])
        rubric = {"kind": "choice", "labels": self._labels, "escape": self._escape}
        self.rubrics = {self.axes[0]: rubric}

    def build(self, target: Target, text: str) -> Call:
        return chat_call(
            target, self.prompt, text, self._max_tokens, self._logprobs, self._extra_body
        )

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        axis = self.axes[0]
        text = answer_text(target, reply)
        if not text:
            return [self.failure(axis, "the reply holds no text")]
        # Only case and whitespace are ignored: a guess would hide a rubric that does not work.
        label = self._spellings.get(text.strip().lower())
        if label is None:
            return [self.failure(axis, f'the reply "{text.strip()}" is not one of the labels')]

        escaped = label == self._escape
        value = encode_set([] if escaped else [label]) if axis in SET_AXES else label
        outcome = Outcome.ESCAPED if escaped else Outcome.ANSWERED
        verdict = self.verdict(axis, outcome, value=value, confidence=1.0)
        if self._logprobs:
            mass = label_mass(reply_tokens(reply), self._spellings)
            total = sum(mass.values())
            if len(mass) == 1 and total < _LEAST_LONE_MASS:
                # A grammar forced the label. The others are unlisted, and may be as likely.
                verdict.confidence = None
                verdict.rationale = "no label was among the likeliest tokens"
            elif mass.get(label):
                verdict.probabilities = {name: share / total for name, share in mass.items()}
                verdict.confidence = verdict.probabilities[label]
                verdict.rationale = f"the labels held {total:.3f} of the probability"
            else:
                # A made-up 1.0 among real probabilities would spoil their calibration.
                verdict.confidence = None
                verdict.rationale = "the reply came without logprobs"
        return [verdict]
