"""Replaying a config before it ships."""

from typing import TYPE_CHECKING

from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, window

if TYPE_CHECKING:
    import httpx

    from routelab.lab.replay.replay import Replay


class ReplayMethods(Base):
    def replay(
        self,
        config: StrPath,
        against: StrPath | None = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        trust_names: bool = False,
        call: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "Replay":
        """Send stored traffic through a config. It makes no paid call unless `call` is set."""
        from routelab.config.loader import load_config
        from routelab.core.sync import run_sync
        from routelab.lab.replay.replay import Replay
        from routelab.lab.running.trial import Allowance, trial

        new, old, span = (
            load_config(config),
            None if against is None else load_config(against),
            window(since, until),
        )
        with self._progress() as progress:

            def once() -> Replay:
                with self.store.read() as connection:
                    return Replay(connection, new, old, span, trust_names, self._texts, progress)

            async def with_calls() -> Replay:
                """An answer can open the gate of the next classifier, so it takes a few rounds."""
                result = once()
                async with trial(
                    self.store, Allowance(max_cost, max_calls, transport=transport), progress
                ) as asking:
                    asked: set[tuple[str, int]] = set()
                    while not asking.stopped and (gaps := result.gaps(asked)):
                        for classifier, items in gaps:
                            await asking.ask(classifier, items)
                            asked.update((classifier.version, it.id) for it in items)
                        result = once()
                spending = asking.calls.spending
                stop = f" It stopped because {asking.stopped}." if asking.stopped else ""
                result.notes = [*result.notes, f"Paid calls made: {spending.calls:,}.{stop}"]
                return result

            return run_sync(with_calls) if call else once()
