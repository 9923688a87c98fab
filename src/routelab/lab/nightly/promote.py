"""Puts a retrained model in service."""

from routelab.core.locations import StrPath, user_path
from routelab.lab.results.summaries import Summary
from routelab.lab.training.candidate import promote
from routelab.store.copies import record_folder
from routelab.store.database import Store


def promote_candidate(store: Store, candidate: StrPath, to: StrPath) -> Summary:
    if store.exists():  # So that `forget` finds the copy, and the model that it replaces.
        record_folder(store, user_path(to).resolve().parent)
    kept = promote(user_path(candidate), user_path(to))
    sentence = f"{to} is now the model from {candidate}."
    if kept:
        sentence += f" The one before is at {kept}: promote that to go back."
    return Summary("Promote", sentence, {"model": str(to), "previous": kept and str(kept)})
