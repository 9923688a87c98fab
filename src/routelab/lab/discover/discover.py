"""Finding the topics of the traffic, applying the user's changes, and reporting both."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.config.loader import Config, load_config, parse_config
from routelab.core import wording as say
from routelab.core.errors import DataError, ModelError, TooLittleDataError
from routelab.core.hashing import text_hash
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource, StrPath, user_path
from routelab.core.progress import Progress
from routelab.core.verdict import SET_AXES, label_key
from routelab.lab.discover import configs, editing, naming
from routelab.lab.discover.describing import Sample, costs_of, draw_sample, escapes_of
from routelab.lab.discover.drafting import plan_drafting
from routelab.lab.discover.naming import Naming, TopicKey
from routelab.lab.discover.placing import Placer
from routelab.lab.discover.report import report
from routelab.lab.discover.result import Discovery
from routelab.lab.evidence.distinct import SEEDS, with_text
from routelab.lab.evidence.texts import Texts
from routelab.lab.running.trial import Allowance
from routelab.lab.training.train import encoder_named
from routelab.lab.tuning.patches import patch
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.learn.languages import MULTILINGUAL_ENCODER, foreign_share
from routelab.store import draws, queries
from routelab.store import topics as stored
from routelab.store.copies import Kind, record_copy
from routelab.store.database import Store
from routelab.store.names import Names
from routelab.store.queries import Window
from routelab.store.renaming import labels_in_use, rename_label
from routelab.store.topics import Author, Topic, Topics

MOST_TOPICS = 250
_FOREIGN_SHARE_FOR_ADVICE = 0.1


@dataclass(frozen=True)
class DiscoverOptions:
    """`Workbench.discover` describes each."""

    count: int | None
    axis: str | None
    window: Window
    encoder: str | None
    seed: int | None
    afresh: bool
    merge: Sequence[Sequence[TopicKey]]
    names: Mapping[TopicKey, Naming]
    edits: StrPath | None
    export: StrPath | None
    writer: str | None
    dry_run: bool
    config: ConfigSource | None
    out: StrPath | None


def discover(
    texts: Texts, options: DiscoverOptions, allowance: Allowance, progress: Progress
) -> Discovery:
    store, notes = texts.store, list[str]()
    config = _check(store, options)
    placed = _place_and_store(store, options, progress, notes)
    members = placed.members
    escaped = members.index[members["escaped"].eq(True)].to_numpy()
    sample = draw_sample(placed.placer, members, escaped)
    edited = _edited(placed.topics, options, sample, texts.shown)
    topics = _update(store, placed.topics, edited, placed.everything)

    facts: dict[str, Any] = {"placed": placed.newly_placed}
    if config and options.writer:
        drafting = plan_drafting(store, config, options.writer, topics, sample)
        facts |= drafting.estimate()
        estimate = _estimate(options.writer, facts)
        if options.dry_run:
            notes.append(estimate)
        else:
            progress.say(estimate)
            # Noted before the calls, so that `forget` finds the replies of an interrupted run too.
            noted = replace(topics, replies=topics.replies | drafting.shown)
            topics = _update(store, topics, noted, placed.everything)
            drafted, spent, problems = drafting.ask(topics, allowance, progress)
            topics = _update(store, topics, drafted, placed.everything)
            facts |= spent
            notes += problems

    found = report(texts, topics, members, sample)
    notes += _advice(topics, sample)
    if placed.is_first and len(topics.topics) < (topics.count or 0) and not options.merge:
        notes.append(f"The requests are too few or too alike for {topics.count} topics.")
    snippet = ""
    if config or options.out:
        text = _config_text(topics, found.rubric, config, options.writer)
        snippet = patch(config, text) if config else ""
        if options.out:
            path = user_path(options.out)
            notes.append(configs.write_config(path, text, config))
            notes += _record(texts, path, members)
    if options.export:
        path = user_path(options.export)
        notes.append(editing.export_topics(path, topics, _comments(found), texts.shown))
        notes += _record(texts, path, members)
    return replace(found, notes=[*notes, *found.notes], snippet=snippet, _facts=facts)


class _Placed(NamedTuple):
    topics: Topics
    placer: Placer
    everything: pd.DataFrame
    """The store's items that have a text."""
    members: pd.DataFrame
    """Those in the window, with their `cluster`, `cost_usd` and `escaped`."""
    newly_placed: int
    """How many items got a cluster just now."""
    is_first: bool


def _place_and_store(
    store: Store, options: DiscoverOptions, progress: Progress, notes: list[str]
) -> _Placed:
    """Give each request in the window a topic, finding the topics first if there are none."""
    with store.read() as connection:
        saved, placed = stored.load_topics(connection), stored.memberships(connection)
        numbers = queries.item_numbers(connection, Window())
        topics = _settings(connection, saved, options)
        costs = costs_of(connection, options.window)
    in_window = numbers[options.window.holds(numbers["seen_at"].to_numpy())]
    everything, items = with_text(numbers), with_text(in_window)
    if lacking := len(in_window) - len(items):
        notes.append(f"Left out for having no text: {say.count(lacking, 'request')}.")
    if items.empty:
        remedy = " in this period" if options.window else f". Add some with {command('import')}"
        raise TooLittleDataError(f"The store holds no request with a text{remedy}.")
    if topics.topics and not everything.index.isin(placed.index).any():
        raise DataError(
            "The texts that the topics were found from are all deleted, so no request can be "
            f"compared with them. Start again with {option('afresh', True)}."
        )

    topics, encoder = _with_encoder(topics, notes)
    placer = Placer(store, encoder, topics.seed, progress.start)
    is_first = not topics.topics
    topics, changed = _place(placer, topics, everything, items, placed)
    with store.write() as connection:
        if options.axis:
            Names(connection).axis(topics.axis)
        _save(connection, saved, topics)
        stored.save_memberships(connection, changed, afresh=is_first)
        placed = stored.memberships(connection)
    with store.read() as connection:
        escapes = escapes_of(connection, topics.axis, options.window)
    members = items.join(placed["cluster"]).assign(cost_usd=costs, escaped=escapes)
    return _Placed(topics, placer, everything, members, len(changed), is_first)


def _check(store: Store, options: DiscoverOptions) -> Config | None:
    """Find the mistakes that need no topics, before the slow work."""
    if options.count is not None and not 1 <= options.count <= MOST_TOPICS:
        raise DataError(f"{option('topics')} is {options.count}. Give 1 to {MOST_TOPICS}.")
    if not 0 <= (options.seed or 0) < SEEDS:
        raise DataError(f"{option('seed')} is {options.seed}. Give 0 to {SEEDS - 1:,}.")
    if options.writer and options.config is None:
        raise DataError(
            f"{option('writer')} names a model of a config. Give {option('config')} too."
        )
    if options.dry_run and not options.writer:
        raise DataError(
            f"{option('dry_run')} prices the calls of a writer. Name one with {option('writer')}."
        )
    if options.export:
        editing.check_new_file(user_path(options.export))
    store.check_writable()
    return None if options.config is None else load_config(options.config)


def _settings(connection: Connection, saved: Topics | None, options: DiscoverOptions) -> Topics:
    """Return the saved topics if they are what was asked for, and else settings with no topics."""
    earlier = saved.axis if saved and stored.stored_axis(connection, saved.axis).id else None
    axis = label_key(options.axis or earlier or queries.default_axis(connection))
    if axis in SET_AXES:
        raise DataError(
            f"A request has one topic, but several labels on {say.name(axis)}. "
            f"Name another axis, as in {option('axis', 'topic')}."
        )
    in_use = labels_in_use(connection, stored.stored_axis(connection, axis))
    is_blank = not (in_use or queries.rubric_of(connection, axis))
    encoder = encoder_named(options.encoder)
    wanted = Topics(axis, is_blank, encoder, options.count, options.seed or 0, edition="")
    if saved is None:
        return wanted
    if options.afresh:
        return replace(wanted, replies=saved.replies)
    wanted = replace(
        saved,
        encoder=saved.encoder if options.encoder == "default" else encoder,
        count=options.count or saved.count,
        seed=saved.seed if options.seed is None else options.seed,
    )
    if wanted != saved:
        if any(topic.named_by != Author.WORDS or len(topic.clusters) > 1 for topic in saved.topics):
            raise DataError(
                "The stored topics were found with another number, encoder or seed, and have been "
                f"named or merged since. To give that up, add {option('afresh', True)}."
            )
        return replace(wanted, axis=axis, defines_axis=is_blank, topics=[])
    return saved if axis == saved.axis else replace(saved, axis=axis, defines_axis=is_blank)


def _with_encoder(topics: Topics, notes: list[str]) -> tuple[Topics, Encoder | None]:
    try:
        return topics, None if topics.encoder is None else Encoder.find(topics.encoder)
    except ModelError as error:
        if topics.encoder != DEFAULT_ENCODER or topics.topics:
            raise
        notes.append(f"Grouped by words alone, which gives rougher topics. {error}")
        return replace(topics, encoder=None), None


def _place(
    placer: Placer,
    topics: Topics,
    everything: pd.DataFrame,
    items: pd.DataFrame,
    placed: pd.DataFrame,
) -> tuple[Topics, pd.DataFrame]:
    """Place the `items` that have no topic. Return the topics, and the memberships to store."""
    known = topics.topic_of_cluster
    if not known:
        changed = placer.first(items, topics.count)
        topics = replace(topics, edition=text_hash(changed["cluster"].to_csv()).hex()[:12])
    elif len(wanted := items.index.difference(placed.index)):
        changed = placer.later(everything, placed, wanted.to_numpy(), max(known) + 1)
    else:
        return topics, placed[:0]
    added = set(changed["cluster"].tolist()) - known.keys()
    return topics.with_topics(Topic(own, [own], is_new=bool(known)) for own in added), changed


def _edited(topics: Topics, options: DiscoverOptions, sample: Sample, shows_text: bool) -> Topics:
    topics = naming.draft_from_words(topics, sample)
    if options.edits:
        topics = editing.import_topics(user_path(options.edits), topics)
    topics = naming.merge_topics(topics, options.merge, shows_text)
    return naming.draft_from_words(naming.name_topics(topics, options.names, shows_text), sample)


def _save(connection: Connection, before: Topics | None, after: Topics) -> None:
    if stored.load_topics(connection) != before:
        raise DataError("Another command changed the topics meanwhile. Run this again.")
    stored.save_topics(connection, after)


def _update(store: Store, before: Topics, after: Topics, items: pd.DataFrame) -> Topics:
    """Store changed names, and return the topics as stored. `items` had a text at the start."""
    if after == before:
        return before
    with store.write() as connection:
        _save(connection, before, after)
        if after.defines_axis:
            _rename_labels(connection, before, after)
        erased = items.index.intersection(pd.Index(draws.items_without_text(connection)))
        return stored.forget_in_topics(connection, erased.tolist()) or after


def _rename_labels(connection: Connection, before: Topics, after: Topics) -> None:
    """Let the labels and verdicts that were given under a topic's old name follow it."""
    axis = queries.find_axis(connection, after.axis)
    in_use = set(map(label_key, labels_in_use(connection, axis)))
    kept = {label_key(topic.shown_name(True)) for topic in after.topics}
    for topic in before.topics:
        old, new = topic.shown_name(True), after.find(topic.number).shown_name(True)
        if old == new or label_key(old) not in in_use:
            continue
        if label_key(old) in kept - {label_key(new)}:
            raise DataError(
                f'Requests are labelled "{old}" for topic {topic.number}, so that name cannot pass '
                "to another topic. Choose another."
            )
        rename_label(connection, axis, old, new)


def _estimate(writer: str, facts: Mapping[str, Any]) -> str:
    cost = facts["estimated_cost_usd"]
    price = "of unknown price" if cost is None else f"for about {say.dollars(cost)}"
    return f"Drafting the names takes {say.count(facts['planned_calls'], 'call')} to {say.name(writer)}, {price}."


def _advice(topics: Topics, sample: Sample) -> Iterator[str]:
    share = foreign_share(sample.texts["text"].tolist())
    if share >= _FOREIGN_SHARE_FOR_ADVICE and topics.encoder == DEFAULT_ENCODER:
        yield (
            "Many requests are not in English, and the default encoder groups those by language. To "
            f"group them by subject, use {option('encoder', MULTILINGUAL_ENCODER)}."
        )
    if not topics.labels:
        yield (
            f"{say.name(topics.axis)} has labels already, so only the topics that you name are added "
            f"to them. To make every topic a label, give a new axis, as in {option('axis', 'topic')}."
        )


def _config_text(
    topics: Topics, rubric: Mapping[str, str], config: Config | None, writer: str | None
) -> str:
    if config:
        return configs.with_rubric(config, topics.axis, rubric, writer)
    return parse_config(configs.new_config(topics.axis, rubric), Path("the new config")).text


def _comments(found: Discovery) -> dict[int, list[str]]:
    comments = {}
    for row in found.frame.to_dict("records"):
        typical = found.typical[found.typical["topic"] == row["topic"]].get("text", ())
        size = f"{say.count(row['requests'], 'request')}. {', '.join(row['words'])}"
        comments[row["topic"]] = [size, *(f"> {text}" for text in typical)]
    return comments


def _record(texts: Texts, path: Path, members: pd.DataFrame) -> list[str]:
    quoted = members.index.to_numpy() if texts.shown else np.empty(0)
    return record_copy(texts.store, Kind.EXPORT, path, quoted)
