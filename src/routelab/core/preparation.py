"""What is done to a text before a classifier reads it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Preparation:
    """A model folder records its own, so that serving reads what training read."""

    max_input_chars: int | None = None

    def __call__(self, text: str) -> str:
        if self.max_input_chars is not None and len(text) > self.max_input_chars:
            return text[: self.max_input_chars] + "…"
        return text
