"""The two ways to tune routes: from labels, and from weak and strong outcomes."""

import math
from typing import NamedTuple

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import Config, load_config
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.garbage import fewer_collections
from routelab.core.interface import option
from routelab.core.locations import ConfigSource, StrPath, user_path
from routelab.core.progress import Progress
from routelab.core.verdict import STRONG_CORRECT, WEAK_CORRECT, label_key
from routelab.evaluation.gaps import Goal
from routelab.lab.evidence.corrected import with_corrections
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.replay.change import Baseline
from routelab.lab.training.saving import record_training, save_model
from routelab.lab.training.train import encoder_named
from routelab.lab.training.training_set import load_training_set
from routelab.lab.tuning.routes.forecasts import (
    has_outcomes,
    load_outcomes,
    local_judge,
    stored_forecast,
)
from routelab.lab.tuning.routes.judges import Judging, load_prices
from routelab.lab.tuning.routes.outcomes import OutcomeRoutes, compare_judges
from routelab.lab.tuning.routes.routes import Routes, weigh_errors
from routelab.lab.tuning.routes.switches import find_switches
from routelab.lab.tuning.tuned import FEWEST_GROUPS
from routelab.learn.folder import check_destination
from routelab.store.database import Store
from routelab.store.queries import Window

_MOST_TRAINING_REQUESTS = 30_000


class RouteOptions(NamedTuple):
    classifiers: list[str]
    axis: str | None
    window: Window
    miss_cost: float | None
    gap: float | None
    max_strong: float | None
    train: StrPath | None
    encoder: str | None
    replace: bool
    """Whether a trained judge may replace a model that is already in its folder."""


def tune_routes(
    store: Store, path: ConfigSource | None, options: RouteOptions, progress: Progress
) -> Routes | OutcomeRoutes:
    axis, miss_cost = options.axis, options.miss_cost
    other_axis = axis is not None and label_key(axis) not in (WEAK_CORRECT, STRONG_CORRECT)
    for_labels = other_axis or miss_cost is not None
    for_outcomes = (options.gap, options.max_strong, options.train) != (None, None, None)
    if for_labels and for_outcomes:
        raise DataError(
            f"{option('gap')}, {option('max_strong')} and {option('train')} work on weak and strong "
            f"outcomes, and {option('axis')} and {option('miss_cost')} on labels. Give options of one kind."
        )
    if miss_cost is not None and not 0 <= miss_cost < math.inf:
        raise DataError(f"{option('miss_cost')} is {miss_cost:g}. Give 0 or more, in USD.")
    goal = _goal(options.gap, options.max_strong)
    config = None if path is None else load_config(path)
    with store.read() as connection:
        if for_labels or not (for_outcomes or has_outcomes(connection)):
            if config is None:
                raise DataError(
                    f"Give {option('config')}, whose rules and prices weigh the errors. Only a table of "
                    f"{WEAK_CORRECT} and {STRONG_CORRECT} outcomes needs none."
                )
            evidence = load_evidence(connection, axis, options.window, options.classifiers)
            evidence = with_corrections(connection, evidence, ClassifierStack(config))
            with fewer_collections():
                routes = weigh_errors(connection, evidence, config, miss_cost, progress)
            return routes.billed(Baseline(connection, config, evidence, options.window, progress))
    return _tune_on_outcomes(store, config, goal, options, progress)


def _goal(gap: float | None, max_strong: float | None) -> Goal:
    if gap is not None and max_strong is not None:
        raise DataError(f"Give {option('gap')} or {option('max_strong')}, not both.")
    for name, share in (("gap", gap), ("max_strong", max_strong)):
        if share is not None and not 0 < share <= 1:
            raise DataError(
                f"{option(name)} is {share:g}. Give a share above 0 and up to 1, such as 0.5."
            )
    return Goal(0.5 if gap is None and max_strong is None else gap, max_strong)


def _tune_on_outcomes(
    store: Store, config: Config | None, goal: Goal, options: RouteOptions, progress: Progress
) -> OutcomeRoutes:
    folder = None if options.train is None else user_path(options.train)
    if folder is not None:
        check_destination(folder)
    switches = find_switches(config) if config else []
    named = [name.partition("@")[0] for name in options.classifiers]
    switch = max(switches, key=lambda switch: switch.judge in named, default=None)
    forecasts, training_set, model = [], None, None
    with store.read() as connection:
        outcomes = load_outcomes(connection, options.window, options.classifiers)
        prices, notes = load_prices(connection, outcomes, switch)
        for name, judged in outcomes.evidence.classifiers.items():
            steps = switch.unmatched_steps if switch else 1
            if forecast := stored_forecast(connection, outcomes, judged, steps):
                forecasts.append(forecast)
                continue
            notes.append(
                f'{say.name(name)} gives the probability of "yes" for fewer than {FEWEST_GROUPS} '
                "unrelated requests with outcomes, so it cannot be measured."
            )
            if named:
                raise DataError(notes[-1])
        if folder is not None or not forecasts:
            axes = [WEAK_CORRECT, STRONG_CORRECT]
            training_set = load_training_set(
                connection, axes, [], options.window, _MOST_TRAINING_REQUESTS
            )
    if switch and len(switches) > 1:
        notes.append(
            f"The config uses judges in {len(switches)} places, and {say.name(switch.name)} is tuned. "
            f"To tune another, name its judge with {option('classifier', argument='classifiers')}."
        )
    if config and not switch:
        notes.append(
            f"The config has no capability router, nor a score predicate on {WEAK_CORRECT}."
        )
    if training_set:
        encoder = encoder_named(options.encoder)
        forecast, model, training_notes = local_judge(
            outcomes, training_set, encoder, folder is not None, progress
        )
        forecasts.append(forecast)
        if model and folder:
            saved, saving_notes = save_model(model, folder, options.replace)
            folder, notes = user_path(saved), notes + saving_notes
        notes += [*training_notes, *record_training(store, training_set.item_ids, model, folder)]
    result = compare_judges(
        Judging(outcomes, goal, switch, prices), forecasts, model, folder, notes
    )
    if config is None:
        return result
    with store.read() as connection:
        return result.billed(
            Baseline(connection, config, outcomes.evidence, options.window, progress)
        )
