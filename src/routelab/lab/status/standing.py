"""Where the user stands on the way from a first import to a nightly report, and the next command."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, select

from routelab.classifiers.types import traits_of
from routelab.config.loader import Config, load_config
from routelab.core import times
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.interface import SHEET, command
from routelab.core.locations import DEFAULT_STORE, PROJECT_CONFIG, shipped, user_path
from routelab.core.record import GATEWAY_SOURCE
from routelab.core.verdict import DEFAULT_AXIS
from routelab.lab.reports.own_config import has_judged, own_config
from routelab.store import queries
from routelab.store.assignments import open_assignments
from routelab.store.database import Store
from routelab.store.draws import items_without_text
from routelab.store.labels import tied_items
from routelab.store.queries import Window
from routelab.store.sample_note import sample_note
from routelab.store.schema import items, verdicts
from routelab.store.topics import load_topics

ENOUGH_LABELS = 100
"""With fewer, the interval of an accuracy is too wide to choose a config by."""
_RECENT = 7 * times.DAY
_JOB = "nightly.yaml"


class Stage(StrEnum):
    NO_TRAFFIC = "no_traffic"
    SAMPLE = "sample"
    BROKEN_CONFIG = "broken_config"
    NO_TEXT = "no_text"
    PROMPTS_ONLY = "prompts_only"
    NO_VERDICTS = "no_verdicts"
    SHEET_OUT = "sheet_out"
    NO_LABELS = "no_labels"
    TIES = "ties"
    FEW_LABELS = "few_labels"
    NO_CONFIG = "no_config"
    READY = "ready"
    TUNED = "tuned"
    SERVING = "serving"


@dataclass(frozen=True)
class Standing:
    stage: Stage
    advice: str
    """Where the user stands and what comes next. It leads up to the command."""
    command: str
    notebook: str | None = None
    """The name of the notebook for that step."""

    def __str__(self) -> str:
        return f"{self.advice}: {self.command}."


@dataclass(frozen=True)
class _Project:
    """What the next step depends on. The counts are for the whole store, on its main axis."""

    store: Store
    config: Config | None
    axis: str | None
    """None where commands need not name it."""
    has_text: bool
    has_verdicts: bool
    has_topics: bool
    labels: int
    ties: int
    awaits_sheet: bool
    is_serving: bool

    @property
    def on_axis(self) -> dict[str, Any]:
        return {"axis": self.axis} if self.axis else {}


def standing(store: Store) -> Standing:
    if not store.exists():
        return _before_traffic()
    with store.read() as connection:
        if not _has_rows(connection, items):
            return _before_traffic()
    path, config = own_config(store), None
    try:
        config = None if path is None else load_config(path)
    except ConfigError:
        advice = f"{PROJECT_CONFIG} does not load. Next, see why"
        return Standing(Stage.BROKEN_CONFIG, advice, command("check", config=PROJECT_CONFIG))
    if config and sample_note(store):
        advice = (
            f"This is the sample. Your own traffic comes in by {command('import')}. "
            "Meanwhile, see which of the sample's classifiers is right most often"
        )
        return Standing(Stage.SAMPLE, advice, command("compare"), "compare")
    with store.read() as connection:
        project = _survey(connection, store, config)
    return _while_gathering(project) or _while_labelling(project) or _with_labels(project)


def _has_rows(connection: Connection, table: Table, *conditions: Any) -> bool:
    return connection.scalar(select(table.c.id).where(*conditions).limit(1)) is not None


def _is_starter(path: Path) -> bool:
    return path.read_bytes() == shipped("data/examples/starter.yaml").read_bytes()


def _survey(connection: Connection, store: Store, config: Config | None) -> _Project:
    names = queries.axes_worth_reporting(connection)
    labelled = {
        name: len(queries.current_labels(connection, queries.find_axis(connection, name), Window()))
        for name in names
    }
    topics = load_topics(connection)
    name = max(names, key=labelled.__getitem__, default=topics.axis if topics else DEFAULT_AXIS)
    known = {axis.name: axis for axis in queries.list_axes(connection)}
    axis = known.get(name)
    recent = items.c.seen_at > times.now() - _RECENT
    is_serving = _has_rows(connection, items, recent, items.c.id_source == GATEWAY_SOURCE)
    # The config that `init` wrote says nothing about traffic that came from elsewhere.
    if config and _is_starter(config.path) and not (is_serving or has_judged(connection, config)):
        config = None
    return _Project(
        store,
        config,
        axis=None if name == DEFAULT_AXIS or list(known) == [name] else name,
        has_text=_has_rows(connection, items, items.c.text_id.is_not(None)),
        has_verdicts=_has_rows(connection, verdicts),
        has_topics=topics is not None,
        labels=labelled.get(name, 0),
        ties=_open_ties(connection, axis.id) if axis else 0,
        awaits_sheet=bool(axis and open_assignments(connection, axis.id)["in_sheet"].any()),
        is_serving=is_serving,
    )


def _open_ties(connection: Connection, axis_id: int) -> int:
    """A tie whose text is deleted cannot be settled, so it must not stay the next step."""
    tied = tied_items(connection, axis_id)
    return int((~tied.isin(items_without_text(connection))).sum()) if len(tied) else 0


def _before_traffic() -> Standing:
    start = (
        f"{command('import')} reads a table of prompts or verdicts, a gateway's log or an Arbiter "
        f"store, and {command('serve')} records traffic as it routes it."
    )
    advice = f"{start} To try routelab on its sample first"
    return Standing(Stage.NO_TRAFFIC, advice, command("demo"))


def _while_gathering(project: _Project) -> Standing | None:
    if not project.has_text and not project.labels:
        advice = (
            "No prompt was kept, so nothing can be labelled: set `storage.capture_content` in your "
            "gateway's config. Until then, see how often the classifiers agree"
        )
        return Standing(Stage.NO_TEXT, advice, command("compare", **project.on_axis), "compare")
    if project.has_verdicts:
        return None
    if project.config and project.config.settings.classifiers:
        advice = "No classifier has judged them. Next, get verdicts, for at most $1"
        how = command("run", config=PROJECT_CONFIG, max_cost=1)
        return Standing(Stage.NO_VERDICTS, advice, how)
    if project.labels or project.has_topics:
        return None
    advice = "You have prompts, but no labels to sort them into. Next, find their topics"
    return Standing(Stage.PROMPTS_ONLY, advice, command("discover"), "discover")


def _while_labelling(project: _Project) -> Standing | None:
    if project.ties:
        advice = (
            f"Your labellers are tied on {say.count(project.ties, 'request')}. Next, settle that"
        )
        how = command("label", project.ties, ties=True, **project.on_axis)
        return Standing(Stage.TIES, advice, how, "label")
    if project.labels >= ENOUGH_LABELS or not project.has_text:
        return None
    if project.awaits_sheet and not project.labels and user_path(SHEET).exists():
        advice = f"{SHEET} waits for your labels. Next, fill it in, and read it back"
        return Standing(Stage.SHEET_OUT, advice, command("label --import", SHEET), "label")
    wanted = ENOUGH_LABELS - project.labels
    how = command("label", wanted, **project.on_axis)
    if not project.labels:
        advice = f"Without labels, accuracy is unknown. Next, label {wanted} requests"
        return Standing(Stage.NO_LABELS, advice, how, "label")
    advice = f"That is too few labels to choose a config by. Next, label {wanted} more"
    return Standing(Stage.FEW_LABELS, advice, how, "label")


def _with_labels(project: _Project) -> Standing:
    if (config := project.config) is None:
        needs_config = f"To be told what to ship, save your gateway's config as {PROJECT_CONFIG}."
        if not project.has_verdicts:
            advice = f"{needs_config} Until then, see how well a local model learns your labels"
            how = command("train", out="models/local", **project.on_axis)
            return Standing(Stage.NO_CONFIG, advice, how, "train")
        advice = f"{needs_config} Until then, see which classifier is right most often"
        how = command("compare", **project.on_axis)
        return Standing(Stage.NO_CONFIG, advice, how, "compare")
    is_watched = project.is_serving and user_path("reports/last-run.json").exists()
    if not (_is_tuned(config) or is_watched):
        advice = "You have enough labels. Next, see what to ship and what it saves"
        if project.is_serving:
            advice = f"Your gateway is recording, and {_watch_command()} watches it. {advice}"
        return Standing(
            Stage.READY, advice, command("recommend", config=PROJECT_CONFIG), "recommend"
        )
    if not project.is_serving:
        advice = (
            f"{PROJECT_CONFIG} is tuned, but no request came through it this week. Next, serve it"
        )
        # Without --store, a gateway writes to the `storage.path` of its config.
        how = command("serve", config=PROJECT_CONFIG, **_where_to_record(project, config))
        return Standing(Stage.TUNED, advice, how)
    advice = "Your gateway is recording. Next, run this every morning, to hear what got worse"
    return Standing(Stage.SERVING, advice, _watch_command(), "watch")


def _is_tuned(config: Config) -> bool:
    has_tuning = any(
        traits_of(entry.type).is_trained or entry.config.threshold or entry.config.correction
        for entry in config.settings.classifiers
    )
    return has_tuning or any(config.path.parent.glob(f"{config.path.stem}.before-*"))


def _where_to_record(project: _Project, config: Config) -> dict[str, str]:
    configured = config.settings.storage.path or DEFAULT_STORE
    is_elsewhere = project.store.path and str(configured) != project.store.name
    return {"store": project.store.name} if is_elsewhere else {}


def _watch_command() -> str:
    return command("nightly" if user_path(_JOB).exists() else "watch")
