"""Which reader stood behind a stored verdict."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from routelab.core.wrapping import DEFAULT_READER, VERBATIM, Reader
from routelab.store.queries import OLDEST_FIRST
from routelab.store.runs import among
from routelab.store.schema import classifiers, requests, runs, verdicts


def other_readers(
    connection: Connection, item_ids: Sequence[int], current: Reader
) -> dict[tuple[int, str], Reader]:
    """By item and classifier name, the reader of the latest verdict if it is not `current`.

    A run records its reader, and a gateway whether it unwrapped. Any other verdict was given on
    the text as it came.
    """
    by_run = {
        id_: Reader.from_json(json.loads(details).get("reader", VERBATIM.to_json()))
        for id_, details in connection.execute(select(runs.c.id, runs.c.details))
    }
    by_gateway = DEFAULT_READER if current.verbatim else current
    same_runs = [id_ for id_, reader in by_run.items() if reader == current]
    in_doubt = select(verdicts.c.item_id).where(
        among(verdicts.c.item_id, item_ids), func.coalesce(verdicts.c.run_id, 0).not_in(same_runs)
    )
    unwrapped = requests.c.facts.contains('"unwrapped":true')
    query = (
        select(verdicts.c.item_id, classifiers.c.name, verdicts.c.run_id, unwrapped)
        .join(classifiers, classifiers.c.id == verdicts.c.classifier_id)
        .outerjoin(requests, requests.c.item_id == verdicts.c.item_id)
        .where(verdicts.c.item_id.in_(in_doubt))
        .order_by(*OLDEST_FIRST)
    )
    found = {
        (item, name): by_run.get(run) or (by_gateway if was_unwrapped else VERBATIM)
        for item, name, run, was_unwrapped in connection.execute(query)
    }
    return {key: reader for key, reader in found.items() if reader != current}
