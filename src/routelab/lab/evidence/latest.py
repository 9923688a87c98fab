"""Which of a classifier's stored verdicts came from its latest version."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from routelab.evaluation.design import Flags
from routelab.lab.evidence.evidence import ClassifierVerdicts
from routelab.store import queries


class Latest(NamedTuple):
    """A classifier's latest version and model version, and which of its verdicts they gave."""

    current: Flags
    version: str | None
    model_version: str | None


def latest_version(connection: Connection, judged: ClassifierVerdicts) -> Latest:
    classifier, model, ids = map(judged.column, ("classifier_id", "model_version_id", "id"))
    latest = classifier[ids.argmax()]
    same = classifier == latest
    names_model = same & (model != 0)
    newest = int(model[np.where(names_model, ids, -1).argmax()]) if names_model.any() else 0
    # A failed call or a `match` names no model, and belongs to whichever was current.
    current = same & np.isin(model, (newest, 0))
    version = queries.classifiers(connection)["version"][latest]
    return Latest(current, version or None, queries.model_versions(connection).get(newest))
