"""Puts a retrained model in service."""

from routelab.core.locations import StrPath, user_path
from routelab.lab.results.summaries import Summary
from routelab.lab.training.candidate import promote


def promote_candidate(candidate: StrPath, to: StrPath) -> Summary:
    kept = promote(user_path(candidate), user_path(to))
    sentence = f"{to} is now the model from {candidate}."
    if kept:
        sentence += f" The one before is at {kept}: promote that to go back."
    return Summary("Promote", sentence, {"model": str(to), "previous": kept and str(kept)})
