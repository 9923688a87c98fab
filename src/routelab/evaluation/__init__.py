"""Statistics as pure functions over arrays: no network, no store and no figure."""
