"""The stored verdicts that a tuner may rely on."""

import numpy as np
from sqlalchemy import Connection, select

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.verdict import Reason
from routelab.lab.evidence.confidence import Confidences, load_confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.replay.reuse import is_own_version, named_by_routers
from routelab.store.bulk import fetch_among
from routelab.store.schema import verdicts

VERDICT_COLUMNS = ("confidence", "model_version_id", "latency_ms", "cost_usd")


def usable_confidences(
    connection: Connection, evidence: Evidence, judged: ClassifierVerdicts
) -> Confidences:
    """Load confidences, with NaN for the verdicts that no threshold would let stand."""
    confidences = load_confidences(connection, evidence, judged)
    declined = (judged.answer == 0) & (judged.guess != 0)
    # A threshold in the config takes the place of a trained model's own.
    if traits_of(judged.type).is_trained:
        ids = judged.column("id")
        query = select(verdicts.c.id).where(verdicts.c.reason_code == Reason.UNFAMILIAR.value)
        declined = np.isin(ids, fetch_among(connection, query, verdicts.c.id, ids[declined])["id"])
    # The merge never takes an answer whose confidence is 0.
    confidences.score[declined | (judged.column("confidence") <= 0)] = np.nan
    return confidences


def stale_notes(
    connection: Connection, stack: ClassifierStack | None, name: str, version: str | None
) -> list[str]:
    """Return a note if the config's classifier is no longer the one that gave the verdicts."""
    if stack is None or is_own_version(connection, stack.named(name), version):
        return []
    return [
        f"{say.name(name)} has changed in the config since these verdicts, so no change is "
        f"suggested. Get new verdicts with {command('run')}."
    ]


def idle_notes(stack: ClassifierStack, name: str) -> list[str]:
    """Return a note if the config has the classifier only as a shadow, or on demand."""
    is_fallback = any(other.fallback == name for other in stack.classifiers.values())
    if is_fallback or stack.named(name) in stack.merged or name in named_by_routers(stack.config):
        return []
    return [
        f"No route depends on {say.name(name)}, which is a shadow or on demand, so the last table "
        f"does not move. {command('recommend')} tries it in service."
    ]


def unknown_version_note(name: str) -> str:
    return f"The verdicts of {say.name(name)} may come from another version than the config's."
