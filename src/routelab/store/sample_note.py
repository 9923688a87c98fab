"""What a store that holds the shipped sample says about itself."""

from routelab.store.bookmarks import read_bookmark
from routelab.store.database import Store

SAMPLE = "sample"
"""The bookmark, with the `note`, the number of `requests` and the `digest` of the sample's files."""


def sample_note(store: Store) -> str | None:
    """Say what is model-labelled, recorded and staged, or return None if this is not the sample."""
    if not store.exists():
        return None
    with store.read() as connection:
        bookmark = read_bookmark(connection, SAMPLE)
    return None if bookmark is None else str(bookmark["note"])
