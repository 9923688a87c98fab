"""What a correction would do for one classifier, measured on labels that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import why_uncorrectable
from routelab.core.locations import ConfigSource
from routelab.core.verdict import MERGED
from routelab.evaluation import calibration as maths
from routelab.evaluation.correction_fit import (
    LabelledVerdicts,
    Outcomes,
    cross_validate,
    helps,
    sample_of,
)
from routelab.evaluation.design import Design, Ints
from routelab.evaluation.intervals import mean, paired, proportion
from routelab.lab.evidence.corrected import Correctable, verdicts_to_fit
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.results.result import with_interval
from routelab.lab.results.tables import Row
from routelab.store.database import Store
from routelab.store.queries import Window

VERDICT_COLUMNS = ("confidence", "model_version_id")
_MOST_LABELS = 5000


@dataclass(frozen=True, eq=False)
class CorrectionTrial:
    examples: LabelledVerdicts
    design: Design
    after: Outcomes
    item_ids: Ints
    """Those of the examples."""
    helps: bool
    keeps_answers: bool = False
    """Only a temperature was tried, since a correction that changes answers did not help."""

    def figures(self, bins: int = 10) -> Row:
        before, after, design = self.examples.outcomes(), self.after, self.design
        row: dict[str, Any] = {"n": len(design)}
        for when, (right, of_truth, confidence, _) in (("before", before), ("after", after)):
            error = maths.calibration_error(confidence, right, design, bins)
            row |= with_interval(f"accuracy_{when}", proportion(right, design))
            row |= with_interval(f"nll_{when}", maths.nll(of_truth, confidence, design))
            row |= with_interval(f"ece_{when}", error.ece)
        test = paired(after.right, before.right, design, after.answers != before.answers)
        row |= with_interval("accuracy_change", test.difference)
        row |= with_interval("nll_change", mean(after.loss - before.loss, design))
        return row | {"accuracy_p_value": test.p_value}


def try_correction(found: Correctable) -> CorrectionTrial | None:
    """Cross-validate the whole choice and fit of a correction. None with too few labels."""
    rows = found.labelled[sample_of(len(found.labelled), _MOST_LABELS)]
    if not len(rows) or not (examples := found.examples(rows)).are_enough:
        return None
    design = found.evidence.design_of_labels(found.judged.at[rows], found.judged)
    after, ids = cross_validate(examples), found.evidence.item_ids[found.judged.at[rows]]
    does_help = helps(examples, after)
    if not does_help and not np.array_equal(after.answers, examples.answers):
        plain = cross_validate(examples, keep_answers=True)
        if helps(examples, plain):
            return CorrectionTrial(examples, design, plain, ids, helps=True, keeps_answers=True)
    return CorrectionTrial(examples, design, after, ids, helps=does_help)


def try_corrections(
    store: Store,
    axis: str,
    window: Window,
    names: Sequence[str],
    config: ConfigSource | None,
    bins: int,
) -> list[Row]:
    """Return the figures of each classifier that can have a correction, and has labels enough."""
    table, stack = [], None if config is None else ClassifierStack.from_config(config)
    with store.read() as connection:
        evidence = load_evidence(connection, axis, window, names, VERDICT_COLUMNS)
        for name, judged in evidence.classifiers.items():
            own = stack.classifiers.get(name.partition("@")[0]) if stack else None
            if name == MERGED or why_uncorrectable(judged.type, axis, own):
                continue
            found = verdicts_to_fit(connection, evidence, judged, own)
            if trial := found and try_correction(found):
                table.append({"classifier": name, "offered": trial.helps, **trial.figures(bins)})
    return table
