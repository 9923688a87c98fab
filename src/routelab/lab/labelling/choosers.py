"""Which chooser a queue or a sheet gets. Each is imported on use, since it loads the learner."""

from routelab.core.progress import Progress
from routelab.lab.labelling.rounds import Chooser, RoundOptions
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.topics import load_topics


def chooser_for(store: Store, options: RoundOptions, progress: Progress) -> Chooser | None:
    """Return None if every request is to be drawn at random."""
    if options.teacher is not None:
        from routelab.lab.labelling.chooser import prepare_chooser

        return prepare_chooser(store, options, progress)
    with store.read() as connection:
        topics, axis = load_topics(connection), queries.find_axis(connection, options.axis)
    if options.classifiers or not (topics and topics.labels and topics.axis == axis.name):
        return None
    from routelab.lab.labelling.starting import topic_chooser

    return topic_chooser(store, options, topics, progress)
