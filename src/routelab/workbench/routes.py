"""Weighing errors by the routes that they change, and routing between a weak and a strong model."""

from pathlib import Path
from typing import TYPE_CHECKING

from routelab.core.errors import DataError
from routelab.core.garbage import fewer_collections
from routelab.core.locations import StrPath, user_path
from routelab.core.times import Moment
from routelab.core.verdict import STRONG_CORRECT, WEAK_CORRECT, label_key
from routelab.store.queries import Window
from routelab.workbench.base import Names, as_list, window
from routelab.workbench.training import TrainingMethods, encoder_named

if TYPE_CHECKING:
    from routelab.config.loader import Config
    from routelab.evaluation.gaps import Goal
    from routelab.lab.tuning.routes.outcomes import OutcomeRoutes
    from routelab.lab.tuning.routes.routes import Routes


class RouteMethods(TrainingMethods):
    def tune_routes(
        self,
        config: StrPath | None = None,
        classifiers: Names = None,
        *,
        miss_cost: float | None = None,
        gap: float | None = None,
        max_strong: float | None = None,
        train: StrPath | None = None,
        encoder: str | None = "default",
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Routes | OutcomeRoutes":
        """From weak and strong outcomes if the store has them, else from labels and `config`.

        Another `axis`, or a `miss_cost`, asks for labels. It makes no paid call.
        """
        from routelab.config.loader import load_config
        from routelab.lab.evidence.evidence import load_evidence
        from routelab.lab.tuning.routes.outcomes import goal_of
        from routelab.lab.tuning.routes.outcomes_rows import has_outcomes
        from routelab.lab.tuning.routes.routes import Routes

        other_axis = axis is not None and label_key(axis) not in (WEAK_CORRECT, STRONG_CORRECT)
        for_labels = other_axis or miss_cost is not None
        for_outcomes = any(it is not None for it in (gap, max_strong, train))
        if for_labels and for_outcomes:
            raise DataError(
                "--gap, --max-strong and --train work on weak and strong outcomes, and --axis and "
                "--miss-cost on labels. Give options of one kind."
            )
        goal, span, named = goal_of(gap, max_strong), window(since, until), as_list(classifiers)
        loaded = None if config is None else load_config(config)
        with self.store.read() as connection:
            if not for_outcomes and (for_labels or not has_outcomes(connection)):
                if loaded is None:
                    raise DataError(
                        "Give --config, whose rules and prices weigh the errors. Only a table of "
                        f"{WEAK_CORRECT} and {STRONG_CORRECT} outcomes needs none."
                    )
                evidence = load_evidence(connection, axis, span, named)
                with self._progress() as progress, fewer_collections():
                    return Routes(connection, evidence, loaded, miss_cost, progress)
        folder = None if train is None else user_path(train)
        return self._tune_outcomes(loaded, named, goal, folder, encoder, span)

    def _tune_outcomes(
        self,
        config: "Config | None",
        named: list[str],
        goal: "Goal",
        folder: Path | None,
        encoder: str | None,
        span: Window,
    ) -> "OutcomeRoutes":
        from routelab.lab.training.training_set import load_training_set
        from routelab.lab.tuning.routes import outcomes_rows as load
        from routelab.lab.tuning.routes.outcomes import OutcomeRoutes
        from routelab.lab.tuning.routes.outcomes_config import find_switches
        from routelab.learn.folder import check_destination

        if folder is not None:
            check_destination(folder)
        switches = find_switches(config) if config else []
        bare = [name.partition("@")[0] for name in named]
        switch = max(switches, key=lambda it: it.judge in bare, default=None)
        with self.store.read() as connection:
            outcomes = load.load_outcomes(connection, span, named)
            steps = switch.unmatched_steps if switch else 1
            read = {
                name: load.stored_forecast(connection, outcomes, it, steps)
                for name, it in outcomes.evidence.classifiers.items()
            }
            stored, rows = [it for it in read.values() if it], None
            notes = [
                f'{name} gives the probability of "yes" for fewer than {load.FEWEST_GROUPS} '
                "unrelated items with outcomes, so it cannot be measured."
                for name, it in read.items()
                if it is None
            ]
            if named and notes:
                raise DataError(notes[0])
            if folder is not None or not stored:
                axes = [WEAK_CORRECT, STRONG_CORRECT]
                rows = load_training_set(connection, axes, [], span, load.MOST_TRAINING_ROWS)
        if switch and len(switches) > 1:
            notes.append(
                f"The config uses forecasts in {len(switches)} places, and {switch.name} is tuned. "
                "--classifier picks one by its judge."
            )
        with self._progress() as progress:
            chosen = encoder_named(encoder)
            keep = folder is not None
            local = load.local_judge(outcomes, rows, chosen, keep, progress) if rows else None
        if local and local.model and folder:
            saved, remarks = self._save_model(local.model, folder, replace=None)
            folder, notes = user_path(saved), [*remarks, *notes]
        if rows and local:
            notes += self._record_training(rows, local.model, folder)
        with self.store.read() as connection:
            result = OutcomeRoutes(
                connection, outcomes, stored, local, folder, goal, config, switch
            )
        result.notes = [*result.notes, *notes]
        return result
