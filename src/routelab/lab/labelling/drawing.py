"""Where a queue, a sheet or a split gets its requests."""

from dataclasses import replace

from routelab.core.errors import DataError
from routelab.lab.labelling import rounds
from routelab.lab.labelling.rounds import Chooser, Round, RoundOptions
from routelab.store import assignments, draws, queries
from routelab.store.database import Store
from routelab.store.labels import standing, votes_in_words
from routelab.store.names import Names

_MAX_FOR_TRAINING = 1_000


def check_whole_round(options: RoundOptions) -> None:
    rounds.check_options(options)
    if options.teacher is not None and options.size > _MAX_FOR_TRAINING:
        raise DataError(
            f"A sheet or a split for training holds at most {_MAX_FOR_TRAINING:,} requests, not "
            f"{options.size:,}. Several of 50 to 100 teach more than one long one."
        )


def draw_whole_round(store: Store, options: RoundOptions, chooser: Chooser | None) -> Round:
    """Draw all the requests at once, as a sheet or a split needs them."""
    if chooser is None:
        return rounds.draw_round(store, options)
    return chooser.draw(chooser.plan(options.size), options.size)


def share_of(store: Store, options: RoundOptions) -> Round | None:
    """Return what the labeller still has to answer of their oldest share, if they have one."""
    rounds.check_options(options)
    if options.labeller is None:
        return None
    with store.write() as connection:
        axis = queries.find_axis(connection, options.axis)
        found = assignments.open_assignments(connection, axis.id)
        found = found[found["labeller_id"] == Names(connection).labeller(options.labeller)]
        found = found[~found["item_id"].isin(draws.items_without_text(connection))]
        if found.empty:
            return None
        round_id = int(found["round_id"].iloc[0])
        items = found["item_id"][found["round_id"] == round_id].tolist()
        earlier = len(queries.current_labels(connection, axis, options.window))
        ranks = dict.fromkeys(items[: options.size if options.has_size else None], 0.0)
        share = rounds.describe_items(connection, round_id, axis, ranks, earlier)
        return replace(share, chosen=draws.chosen_in(connection, round_id))


def ties_of(store: Store, options: RoundOptions) -> Round:
    """Return the requests on which the labellers are tied, with their votes."""
    rounds.check_options(options)
    with store.write() as connection:
        axis = queries.find_axis(connection, options.axis)
        labels = standing(connection, queries.label_history(connection, axis, options.window))
        tied = labels["item_id"][labels["tied"]]
        tied = tied[~tied.isin(draws.items_without_text(connection))].sort_values()
        ranks = dict.fromkeys(tied.tolist()[: options.size if options.has_size else None], 0.0)
        ties = rounds.describe_items(connection, 0, axis, ranks, int((~labels["tied"]).sum()))
        return replace(ties, votes=votes_in_words(connection, axis.id, ranks))
