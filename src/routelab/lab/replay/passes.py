"""One pass of stored traffic through one or two configs, kept as a row for each request."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import pandas as pd
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import Config
from routelab.core.garbage import fewer_collections
from routelab.core.progress import Progress
from routelab.evaluation.design import Ints
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.prices import PricedRoute, usage_of
from routelab.lab.replay.replayer import Replayed, Replayer
from routelab.lab.replay.stored_answers import StoredAnswers, reusable
from routelab.lab.replay.unseen import UnseenJudge
from routelab.store.queries import Window
from routelab.store.traffic import items_in_time_order, stored_requests

_NUMBERS = dict.fromkeys(("model_cost", "calls", "classifier_cost", "latency_ms"), "float64")


class _Facts(NamedTuple):
    has_text: bool
    has_usage: bool
    has_chosen_label: bool
    label_weight: float
    usage: object


@dataclass(frozen=True, eq=False)
class Pass:
    replayer: Replayer
    rows: pd.DataFrame
    """The fields of `Replayed`, by item id. A request that could not be routed has no row."""


@dataclass(frozen=True, eq=False)
class Passes:
    each: list[Pass]
    recorded: pd.DataFrame
    """What the gateway did, if that was asked for."""
    requests: pd.DataFrame
    """By item id: `has_text`, `has_usage`, `has_chosen_label`, `label_weight` and `usage`."""
    has_unseen_answers: bool
    """Whether a local model's verdict on some training text was replaced."""


def send_traffic(
    connection: Connection,
    configs: Sequence[Config],
    ids: Sequence[int],
    progress: Progress,
    *,
    window: Window | None = None,
    trust_names: bool = False,
    with_record: bool = False,
    as_trained: bool = False,
    in_service: Config | None = None,
) -> Passes:
    """Replay the requests `ids`, which are in time order.

    Imported verdicts of no known version are those of the config `in_service`, by default the last.
    With a `window`, the month's earlier requests use up the budgets first.
    Unless `as_trained`, a local model answers its training texts as if it had not learnt from them.
    """
    unseen = None if as_trained else UnseenJudge(*configs)
    answers = StoredAnswers(connection, unseen)
    replayers = [Replayer(connection, config, answers) for config in configs]
    stacks = [replayer.router.stack for replayer in replayers]
    if in_service is not None:
        stacks.append(ClassifierStack(in_service))
    if trust_names and len(stacks) > 1:
        answers.stand_ins = {name: old.version for name, old in stacks[-1].classifiers.items()}
    if window is not None:
        _spend_earlier(connection, replayers, window)

    steps = [replayer.replay for replayer in replayers]
    steps += [replayers[0].as_recorded] * with_record
    found: list[dict[int, Replayed]] = [{} for _ in steps]
    requests = {}
    progress.start("Replaying", len(ids))
    with fewer_collections():
        for stored in stored_requests(connection, ids, reusable(connection, stacks, trust_names)):
            progress.advance()
            if stored.recorded.decided_by == "request":  # It was too malformed to be routed.
                continue
            has_usage = stored.recorded.input_tokens is not None
            requests[stored.id] = _Facts(
                stored.has_text,
                has_usage,
                stored.has_chosen_label,
                stored.label_weight,
                usage_of(stored),
            )
            for step, rows in zip(steps, found, strict=True):
                if (replayed := step(stored)) is not None:
                    rows[stored.id] = replayed
    return Passes(
        [Pass(replayer, _frame(rows)) for replayer, rows in zip(replayers, found, strict=False)],
        _frame(found[-1] if with_record else {}),
        pd.DataFrame(list(requests.values()), list(requests), _Facts._fields).astype(
            _Facts.__annotations__
        ),
        bool(unseen and unseen.has_answered),
    )


def routes_by_answer(
    connection: Connection, config: Config, evidence: Evidence, ids: Ints, codes: Ints
) -> list[list[PricedRoute | None]]:
    """Route the requests `ids` once for each row of `codes`, which are answers on the evidence's axis.

    Other axes have what the config's classifiers say, or nothing where that is not stored.
    """
    answers = StoredAnswers(connection, UnseenJudge(config))
    replayer, names = Replayer(connection, config, answers), evidence.vocabulary.names
    wanted = reusable(connection, [replayer.router.stack])
    routes: list[list[PricedRoute | None]] = [[] for _ in codes]
    for stored, own in zip(
        stored_requests(connection, ids.tolist(), wanted), codes.T.tolist(), strict=True
    ):
        by_code = {
            code: replayer.route_for(stored, {evidence.axis.name: names.get(code)}, answers.lenient)
            for code in set(own)
        }
        for row, code in zip(routes, own, strict=True):
            row.append(by_code[code])
    return routes


def _frame(rows: dict[int, Replayed]) -> pd.DataFrame:
    index = pd.Index(list(rows), dtype="int64")
    frame = pd.DataFrame(list(rows.values()), index, Replayed._fields)
    flags = dict.fromkeys(("trained_on", "overconfident"), "bool")
    return frame.astype(_NUMBERS | flags | {"opener": "int64", "mistake": "object"})


def _spend_earlier(connection: Connection, replayers: list[Replayer], window: Window) -> None:
    budgeted = [replayer for replayer in replayers if replayer.config.settings.budgets]
    if window.since is None or not budgeted:
        return
    since = datetime.fromtimestamp(window.since // 10**6, UTC)
    month = int(datetime(since.year, since.month, 1, tzinfo=UTC).timestamp()) * 10**6
    earlier = items_in_time_order(connection, Window(month, window.since))
    for stored in stored_requests(connection, earlier, {}):
        for replayer in budgeted:
            replayer.charge_as_recorded(stored)
