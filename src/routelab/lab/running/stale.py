"""Finds stored verdicts that were given on another text than their classifier reads now.

The reader is no part of a classifier's version, so that a change to it costs nothing for the many
requests whose text stays the same. The others are found here, and are asked about again.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from sqlalchemy import Connection

from routelab.classifiers.base import Classifier
from routelab.config.loader import Config
from routelab.core.verdict import MERGED
from routelab.lab.running.inputs import as_classified
from routelab.store.readings import other_readers
from routelab.store.runs import LatestVerdicts, load_items


def drop_stale(
    connection: Connection,
    config: Config,
    classifiers: Sequence[Classifier],
    item_ids: Sequence[int],
    latest: LatestVerdicts,
) -> None:
    """Remove from `latest` each stale verdict, and the merged answer that rests on it."""
    if not latest:
        return
    readers = other_readers(connection, item_ids, config.settings.reader)
    as_before = {}
    for classifier in classifiers:
        for reader in set(readers.values()):
            earlier = as_before[classifier.name, reader] = copy(classifier)
            earlier.prepare = replace(classifier.prepare, reader=reader)
    for item in as_classified(config, load_items(connection, {id_ for id_, _ in readers})):
        for classifier in classifiers:
            if (key := (item.id, classifier.name)) not in readers:
                continue
            earlier = as_before[classifier.name, readers[key]]
            if earlier.read(item.request) != classifier.read(item.request):
                latest.pop(key, None)
                latest.pop((item.id, MERGED), None)
