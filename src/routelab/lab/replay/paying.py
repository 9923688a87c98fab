"""Paying, when asked to, for the verdicts that a replay lacks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.lab.replay.replayer import Replayer
from routelab.lab.running.trial import Allowance, trial
from routelab.store.database import Store

_Found = TypeVar("_Found")


def with_paid_calls(
    store: Store,
    allowance: Allowance,
    progress: Progress,
    attempt: Callable[[], tuple[Sequence[Replayer], _Found]],
) -> tuple[_Found, str]:
    """Repeat `attempt` until its replayers lack nothing. Returns its last result, and a note.

    An answer can open the gate of the next classifier, so it may take a few rounds.
    """

    async def repeat() -> tuple[_Found, str]:
        replayers, found = attempt()
        async with trial(store, allowance, progress) as asking:
            asked: set[tuple[str, int]] = set()
            while not asking.stopped and (
                gaps := [gap for replayer in replayers for gap in replayer.gaps(asked)]
            ):
                for classifier, items in gaps:
                    await asking.ask(classifier, items)
                    asked.update((classifier.version, item.id) for item in items)
                replayers, found = attempt()
        stop = f" It stopped because {asking.stopped}." if asking.stopped else ""
        return found, f"Paid calls made: {asking.calls.spending.calls:,}.{stop}"

    return run_sync(repeat)
