"""A rubric in parts, so that a search can change one part and keep the others."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from routelab.config.editing import Verbatim
from routelab.core import wording as say

ByLabel = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Draft:
    descriptions: Mapping[str, str]
    """Every label's own sentences, from the config, a variant or the writer."""
    words: ByLabel = field(default_factory=dict)
    exclusions: Mapping[str, ByLabel] = field(default_factory=dict)
    """For a label: each other label that it attracts by mistake, with that one's words."""
    examples: ByLabel = field(default_factory=dict)
    order: tuple[str, ...] = ()
    """The order of the options, if it is to change."""
    instructions: Mapping[str, str] = field(default_factory=dict)
    """Holds the key "instructions" if they are to change."""

    def describe(self, label: str, if_bare: str) -> str:
        """Join a label's parts. `if_bare` is what a model is told when it has no description."""
        added = []
        if words := self.words.get(label):
            added.append(f"Typical words: {', '.join(words)}.")
        for other, theirs in self.exclusions.get(label, {}).items():
            added.append(f"Not {other} ({', '.join(theirs)})." if theirs else f"Not {other}.")
        if examples := self.examples.get(label):
            quoted = (json.dumps(example, ensure_ascii=False) for example in examples)
            added.append(f"Examples: {', '.join(quoted)}.")
        if not added:
            return self.descriptions[label]
        own = (self.descriptions[label] or if_bare).strip()
        if own[-1:].isalnum():
            own += "."
        return Verbatim(" ".join([own, *added]).strip())

    def quotes_prompts(self, label: str) -> bool:
        return any(label in part for part in (self.words, self.exclusions, self.examples))

    def changes_from(self, old: "Draft") -> Iterator[str]:
        """Say what differs, in phrases that follow "it" and hold no text of any prompt."""
        if new := sum(text != old.descriptions[key] for key, text in self.descriptions.items()):
            yield f"has a new description for {say.count(new, 'label')}"
        if self.instructions:
            yield "has new instructions"
        if self.words:
            yield f"adds {_total(self.words, 'typical word')} to {say.count(len(self.words), 'label')}"
        if self.exclusions:
            yield f"says what {say.count(len(self.exclusions), 'label is', 'labels are')} not"
        if self.examples:
            yield f"quotes {_total(self.examples, 'labelled example')}"
        if self.order:
            yield "lists the options in another order"


def _total(by_label: ByLabel, noun: str) -> str:
    return say.count(sum(map(len, by_label.values())), noun)
