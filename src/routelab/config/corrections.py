"""The schema of a classifier's `correction` on one axis."""

from typing import Annotated, Literal

from pydantic import Field

from routelab.config.fields import Name, Section
from routelab.core.errors import suggest
from routelab.core.hashing import version_hash
from routelab.core.verdict import label_key

Coefficient = Annotated[float, Field(ge=-1e6, le=1e6)]


class Fitting(Section):
    form: Literal["temperature", "bias", "diagonal", "matrix"]
    strength: Annotated[float, Field(ge=0)] = 0.0
    """How hard it was shrunk toward no correction."""


class Correction(Section):
    version: Name | None = None
    """The classifier's version when the correction was fitted. Another is a load error."""
    model_version: Name | None = None
    """The model that answered then. An answer from another is left uncorrected."""
    fitted: Fitting | None = None
    """How it was fitted, which lets figures leave each label out of the fit that scores it."""
    reads: Literal["probabilities", "confidence"] = "probabilities"
    """`confidence` is for a classifier that gives only an answer and a confidence in it."""
    temperature: Annotated[float, Field(ge=1e-6)] = 1.0
    """Divides the log probabilities. Above 1, it makes the classifier less sure."""
    floor: Annotated[float, Field(gt=0, le=1)] = 1e-6
    """Added to each probability before its logarithm is taken."""
    bias: dict[Name, Coefficient] = Field(min_length=2)
    """Added to each label's score. It lists every label that the correction can answer."""
    weights: dict[Name, dict[Name, Coefficient]] = {}
    """By label, how much of each label's log probability is added to its score."""

    @property
    def id(self) -> str:
        """A hash of what it does to a verdict, to which a threshold is tied."""
        rows = sorted((label, sorted(row.items())) for label, row in self.weights.items())
        return version_hash(
            self.reads, self.temperature, self.floor, sorted(self.bias.items()), rows
        )

    def check(self) -> None:
        if len(set(map(label_key, self.bias))) < len(self.bias):
            raise ValueError('has a label twice in "bias" (case is ignored)')
        for label in (name for own, row in self.weights.items() for name in (own, *row)):
            if label not in self.bias:
                hint = suggest(label, self.bias, "labels")
                raise ValueError(f'has a weight for "{label}", which "bias" does not list. {hint}')
