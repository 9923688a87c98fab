"""What did each classifier really read, and what did it never see?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import as_options
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option, shell_line
from routelab.core.locations import ConfigSource
from routelab.core.preparation import Preparation
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.core.wrapping import DEFAULT_READER
from routelab.evaluation.design import Flags
from routelab.lab.audit.inputs import readings
from routelab.lab.audit.keywords import stray_keywords
from routelab.lab.audit.outages import outages
from routelab.lab.audit.result import Audit
from routelab.lab.audit.stripping import Stripping, as_option, try_stripping
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.tables import Row
from routelab.lab.running.runner import Run, RunOptions
from routelab.lab.running.trial import Allowance, trial
from routelab.learn.boilerplate import RepeatedBlock, find_blocks, stripper
from routelab.learn.related import find_groups
from routelab.store import queries
from routelab.store.runs import StoredItem, sample_items
from routelab.store.traffic import pinned_items

_EXCERPT_CHARS = 250


def audit(
    texts: Texts,
    config: ConfigSource | None,
    axis: str | None,
    window: queries.Window,
    max_items: int,
    sample: int,
    allowance: Allowance,
    progress: Progress,
) -> Audit:
    for argument, given in (("max_items", max_items), ("sample", sample)):
        if given < 1:
            raise DataError(f"{option(argument)} is {given}. Give 1 or more.")
    stack = None if config is None else ClassifierStack.from_config(config)
    with texts.store.read() as connection:
        evidence = load_evidence(connection, axis, window)
        items = sample_items(connection, window, max_items)
        stored = dict(queries.definitions(connection))
        pinned = np.isin(evidence.item_ids, pinned_items(connection, window))
    reader = DEFAULT_READER if stack is None else stack.config.settings.reader
    prompts = [item.request.task_for(reader) for item in items]
    found = find_blocks(prompts)
    if stack is None:
        return _inspect(evidence, pinned, items, prompts, found, stored, texts)
    # What was stored with the verdicts outranks today's config.
    configured = stack.definitions(stack.classifiers.values())
    definitions = {name: definition for (name, _, _), definition in configured.items()} | stored
    result = _inspect(evidence, pinned, items, prompts, found, definitions, texts)
    strays = stray_keywords(stack, evidence.axis.name, [item.request for item in items], texts)
    result = replace(result, keywords=pd.DataFrame(strays))

    gaps = []
    for name, judged in evidence.classifiers.items():
        if name in stack.classifiers and (~pinned[judged.at]).sum() < (~pinned).sum():
            options = RunOptions([name], window, sample=sample, dry_run=True)
            plan = run_sync(Run(texts.store, stack, options, progress).execute)
            if plan.items:
                line = shell_line("run", config=stack.config.path, classifier=name, sample=sample)
                size = {"classifier": name, "items": plan.items, "calls": plan.planned_calls}
                price = {"usd": None if plan.unpriced else plan.estimate}
                gaps.append(size | price | {"command": line})
    result = replace(result, gaps=pd.DataFrame(gaps, dtype=object))
    if not (blocks := stripper(found).strip):
        return result
    if allowance.max_calls is None and allowance.max_cost is None:
        allowance = replace(allowance, max_calls=0)

    async def strip() -> Stripping:
        async with trial(texts.store, allowance, progress) as asking:
            return await try_stripping(asking, stack, evidence.axis.name, blocks, items)

    frame, patch, notes = run_sync(strip)
    notes = [*result.notes, *notes]
    return replace(result, stripping=frame, patch=patch if texts.shown else "", notes=notes)


def _inspect(
    evidence: Evidence,
    pinned: Flags,
    items: Sequence[StoredItem],
    prompts: Sequence[str],
    found: Sequence[RepeatedBlock],
    definitions: Mapping[str, Row],
    texts: Texts,
) -> Audit:
    """The part of an audit that needs no config and makes no call."""
    ids, requests = (
        np.array([item.id for item in items], np.int64),
        [item.request for item in items],
    )
    bare = stripper(found)
    read = cache(lambda prepare: readings(requests, prepare, bare).set_index(ids))
    rows, failures, cut_off = [], [], set[int]()
    for judged in evidence.classifiers.values():
        definition = definitions.get(judged.name, {})
        prepare = Preparation.from_json(definition.get("preparation", {}))
        inputs = read(prepare)[np.isin(ids, evidence.item_ids[judged.at])]
        cut_off.update(inputs.index[inputs["question_cut_off"].astype(bool)])
        failures += outages(evidence, judged, definition.get("fallback"))
        total = {name: int(inputs[name].sum()) for name in inputs}
        chars, cap_known = total["chars"], "preparation" in definition
        rows.append(
            {
                "classifier": judged.name,
                "seen": len(judged.at),
                "never_seen": len(evidence.items) - len(judged.at),
                "never_seen_pinned": int(pinned.sum() - pinned[judged.at].sum()),
                "gated": judged.gated,
                "read": len(inputs),
                "max_input_chars": prepare.max_input_chars,
                "with_boilerplate": total["with_boilerplate"],
                "boilerplate_share": 1 - total["own_chars"] / chars if chars else None,
                "capped": total["capped"] if cap_known else None,
                "question_cut_off": total["question_cut_off"] if cap_known else None,
                "empty": total["empty"],
            }
        )
    counts = _count(evidence.items, prompts, bare)
    counts["pinned"] = int(pinned.sum())
    counts["with_wrapping"] = sum(
        prompt != request.verbatim_text for prompt, request in zip(prompts, requests, strict=True)
    )
    axis, strip_option = evidence.axis.name, as_options({"strip": as_option(bare.strip)})
    title, notes = f"What classifiers read on {axis}", _notes(evidence, counts, rows)
    stretches = pd.DataFrame(failures)
    return Audit(axis, counts, rows, found, cut_off, texts, strip_option, stretches, title, notes)


def _notes(evidence: Evidence, counts: Mapping[str, int], rows: Sequence[Row]) -> list[str]:
    notes = [judged.coverage for judged in evidence.classifiers.values() if judged.coverage]
    if unknown := [say.name(row["classifier"]) for row in rows if row["capped"] is None]:
        notes.append(
            f"The input cap of {say.listing(unknown)} is unknown. Give {option('config')}."
        )
    if pinned := counts["pinned"]:
        notes.append(f"Turns that followed a pin, which a gateway does not classify: {pinned:,}.")
    if wrapped := counts["with_wrapping"]:
        notes.append(f"Prompts found behind a client's wrapping or a greeting: {wrapped:,}.")
    if repeats := counts["near_duplicates"]:
        notes.append(f"Prompts that repeat another, or nearly so: {repeats:,}.")
    if unread := counts["no_text"] + counts["preview_only"]:
        notes.append(f"Requests with no text or only a preview, which were not read: {unread:,}.")
    if counts["read"] < (readable := counts["items"] - unread):
        notes.append(f"Texts were read for a random {counts['read']:,} of {readable:,} requests.")
    return notes


def _count(items: pd.DataFrame, texts: Sequence[str], bare: Preparation) -> dict[str, int]:
    stripped = list(map(bare, texts))
    own = [_excerpt(text) for text in stripped if text.strip()]
    empty = sum(not text.strip() for text in texts)
    return {
        "items": len(items),
        "read": len(texts),
        "no_text": int((items["text_id"] == 0).sum()),
        "preview_only": int((items["cut"] & (items["text_id"] != 0)).sum()),
        "empty": empty,
        "with_boilerplate": sum(a != b for a, b in zip(stripped, texts, strict=True)),
        "only_boilerplate": len(texts) - len(own) - empty,
        "near_duplicates": len(own) - len(np.unique(find_groups(own))) if own else 0,
    }


def _excerpt(text: str) -> str:
    """The start, middle and end are enough to spot a repeat, and far cheaper than the whole."""
    if (spare := len(text) - _EXCERPT_CHARS) <= 2 * _EXCERPT_CHARS:
        return text
    return "\n".join(text[at : at + _EXCERPT_CHARS] for at in (0, spare // 2, spare))
