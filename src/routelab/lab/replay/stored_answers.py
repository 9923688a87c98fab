"""Judgements for the real router that come from the store, or from the labels, and cost nothing."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from routelab.classifiers.askers import Asker
from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.local import Local
from routelab.classifiers.remote import Remote, all_failed
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.loader import Config
from routelab.core.request import Request
from routelab.core.verdict import (
    GAVE_ANSWER,
    MERGED,
    NOTHING_FITS,
    SET_AXES,
    Outcome,
    Reason,
    Verdict,
    label_key,
)
from routelab.lab.replay.reuse import imported_versions
from routelab.lab.replay.unseen import UnseenJudge
from routelab.store import queries, runs
from routelab.store.schema import calls
from routelab.store.traffic import StoredRequest

_BY_NAME, _IMPORTED = "named ", "imported "
_MOST_REMEMBERED = 20_000


class UndecidedError(Exception):
    """The route depends on a verdict that is not stored."""

    def __init__(self, classifier: Classifier, request: Request) -> None:
        self.classifier, self.request = classifier, request


def reusable(
    connection: Connection, stacks: Iterable[ClassifierStack], trust_names: bool = False
) -> dict[int, str]:
    """By stored classifier: the key under which `StoredAnswers` looks for its verdicts.

    Imported verdicts of no known version go to the last stack that has a classifier of their name.
    """
    configured = [classifier for stack in stacks for classifier in stack.classifiers.values()]
    versions = {classifier.version for classifier in configured}
    names = [MERGED, *(classifier.name for classifier in configured)]
    by_name = {name: _BY_NAME + name for name in names} if trust_names else {}
    imported = {
        (classifier.name, version): _IMPORTED + classifier.version
        for classifier in configured
        if not trust_names
        for version in imported_versions(connection, classifier)
    }
    known = queries.classifiers(connection)
    keys = (
        version if version in versions else imported.get((name, version)) or by_name.get(name)
        for name, version in zip(known["name"], known["version"], strict=True)
    )
    return {id_: key for id_, key in zip(known.index.tolist(), keys, strict=True) if key}


def recorded_answers(stored: StoredRequest) -> dict[str, str | None]:
    """By axis, the merged answer that the gateway routed by."""
    merged = [verdict for verdict in stored.live if verdict.classifier == MERGED]
    return {
        verdict.axis: verdict.value if verdict.outcome in GAVE_ANSWER else None
        for verdict in merged or stored.live  # One classifier alone is its own merge.
        if not verdict.sampled
    }


def without_memory(config: Config) -> Config:
    """The config with no pins, budgets, cache or rate limit, so that each request stands alone."""
    settings = config.settings
    changes: dict[str, Any] = {
        "budgets": [],
        "routing": settings.routing.model_copy(update={"cache": None}),
        "session_affinity": settings.session_affinity.model_copy(update={"enabled": False}),
        "aliases": {
            name: alias.model_copy(update={"affinity": None})
            for name, alias in settings.aliases.items()
        },
        "guardrails": settings.guardrails.model_copy(
            update={"pre": [rail for rail in settings.guardrails.pre if rail.type != "rate_limit"]}
        ),
    }
    return replace(config, settings=settings.model_copy(update=changes))


class StoredAnswers:
    """Stored verdicts as askers. None of them waits, so `core.sync.finish` can drive them.

    Call `turn_to` before each request.
    """

    stored_request: StoredRequest

    def __init__(self, connection: Connection, unseen: UnseenJudge | None = None) -> None:
        self._connection, self.unseen = connection, unseen
        self.stand_ins: dict[str, str] = {}
        """By name, another version whose verdicts a classifier may reuse."""
        self._has_replies = connection.execute(calls.select().limit(1)).first() is not None
        self._renamed = {
            axis.name: queries.renamings(connection, axis) for axis in queries.list_axes(connection)
        }
        self._spellings: dict[tuple[str, str], dict[str, str]] = {}
        self._recent: OrderedDict[tuple[str, int], tuple[Request, list[Verdict]]] = OrderedDict()
        self.strict = Asker(self.ask)
        self.lenient = Asker(self._ask_or_decline)
        """Takes a verdict that is not stored for a decline, and adds its classifier to `lacking`."""

    def turn_to(self, stored: StoredRequest) -> None:
        self.stored_request = stored
        self.lacking: list[Classifier] = []

    def knowing(
        self, answers: Mapping[str, str | None], others: Asker, verdict: Verdict | None = None
    ) -> Asker:
        """Make every classifier sure of `answers`, by axis. `others` is asked about other axes.

        With `verdict`, every classifier repeats that in place of the answer on its axis.
        """

        def answer(classifier: Classifier, axis: str) -> Verdict:
            if verdict is not None and axis == verdict.axis:
                return self._as_own(classifier, replace(verdict, is_final=True))
            return self._certain(classifier, axis, answers[axis])

        async def ask(classifier: Classifier, request: Request) -> Judgement:
            known = [axis for axis in classifier.axes if axis in answers]
            if len(known) == len(classifier.all_axes):
                return Judgement([answer(classifier, axis) for axis in known])
            own = await others.ask(classifier, request)
            verdicts = [
                answer(classifier, given.axis) if given.axis in known else given
                for given in own.verdicts
            ]
            return Judgement(verdicts, own.decisive, own.falls_back and all_failed(verdicts))

        return Asker(ask)

    async def _ask_or_decline(self, classifier: Classifier, request: Request) -> Judgement:
        try:
            return await self.ask(classifier, request)
        except UndecidedError:
            self.lacking.append(classifier)
            return classifier.declined()

    async def ask(self, classifier: Classifier, request: Request) -> Judgement:
        """Raises UndecidedError where a verdict would take a paid call."""
        if (
            isinstance(classifier, Local)
            and self.unseen
            and (given := self.unseen.judge(classifier, self.stored_request, request))
        ):
            return given
        if verdicts := self._stored(classifier):
            return self._judgement(classifier, request, verdicts)
        if not self.stored_request.has_text:
            if (
                traits_of(classifier.type).uses_keywords
                and _BY_NAME + MERGED in self.stored_request.verdicts
            ):
                return self._inferred_from_merge(classifier)
            raise UndecidedError(classifier, request)
        if (judgement := classifier.judge(request)) is not None:
            return judgement
        assert isinstance(classifier, Remote)
        text = classifier.read(request)
        # A pinned or cached request was not classified, but an earlier one with its text was.
        earlier = self._recent.get((classifier.version, self.stored_request.text_id))
        if earlier and classifier.read(earlier[0]) == text:
            free = [
                replace(verdict, classifier=classifier.name, cost_usd=0.0) for verdict in earlier[1]
            ]
            return classifier.conclude(free)
        key = runs.call_key(classifier.version, text)
        if self._has_replies and (reply := runs.cached_calls(self._connection, [key]).get(key)):
            return classifier.conclude(runs.decode_call(reply, classifier.name))
        raise UndecidedError(classifier, request)

    def _stored(self, classifier: Classifier) -> list[Verdict]:
        held = self.stored_request.verdicts
        # What can be run for nothing is run, since its imported verdicts may be out of date.
        must_import = isinstance(classifier, Remote) or not self.stored_request.has_text
        stored = (
            held.get(classifier.version)
            or (must_import and held.get(_IMPORTED + classifier.version))
            or held.get(self.stand_ins.get(classifier.name, ""))
            or held.get(_BY_NAME + classifier.name, {})
        )
        verdicts = [
            self._as_own(classifier, stored[axis]) for axis in classifier.all_axes if axis in stored
        ]
        if isinstance(classifier, Local):  # They may have been stored under another threshold.
            return list(map(classifier.under_threshold, verdicts))
        return verdicts

    def _inferred_from_merge(self, classifier: Classifier) -> Judgement:
        """Arbiter records no keyword hit, but a merged answer that no model gave must be one."""
        held = dict(self.stored_request.verdicts)
        merged, verdicts = held.pop(_BY_NAME + MERGED), []
        for axis in filter(merged.__contains__, classifier.all_axes):
            by_models = {by_axis[axis].value for by_axis in held.values() if axis in by_axis}
            if merged[axis].outcome is Outcome.ANSWERED and merged[axis].value not in by_models:
                own = replace(merged[axis], confidence=1.0, cost_usd=0.0)
                verdicts.append(self._as_own(classifier, own))
        return Judgement(verdicts)

    def _judgement(
        self, classifier: Classifier, request: Request, verdicts: list[Verdict]
    ) -> Judgement:
        """Work out from stored verdicts whether they ended the merge or called for a fallback."""
        reasons = [verdict.reason_code for verdict in verdicts]
        record = self.stored_request.recorded
        if Reason.MATCH in reasons:
            return Judgement(verdicts, classifier.decisive)
        if Reason.NO_TEXT in reasons:
            return Judgement(verdicts, falls_back=True)
        if not isinstance(classifier, Remote):
            return Judgement(verdicts)
        asked = [verdict for verdict in verdicts if verdict.axis in classifier.axes]
        if asked and all_failed(asked):
            for verdict in asked:
                verdict.unreached = record.decided_by == "judge" and record.provider is None
            return Judgement(verdicts, falls_back=True)
        if self.stored_request.has_text:
            self._recent[classifier.version, self.stored_request.text_id] = request, verdicts
            if len(self._recent) > _MOST_REMEMBERED:
                self._recent.popitem(last=False)
        return Judgement(verdicts)

    def _spelled(self, classifier: Classifier, axis: str, name: str) -> str:
        """The classifier's own name for a stored label, since rules match the config's exactly."""
        if (known := self._spellings.get((classifier.version, axis))) is None:
            offered = {label_key(name): name for name in classifier.offers.get(axis) or ()}
            today = self._renamed.get(axis, {})
            by_today = {label_key(today.get(key, key)): name for key, name in offered.items()}
            by_today |= offered
            renamed = {key: by_today.get(label_key(name)) for key, name in today.items()}
            known = {key: name for key, name in renamed.items() if name} | offered
            known = {**classifier.spellings.get(axis, {}), **known}
            self._spellings[classifier.version, axis] = known
        return known.get(name) or known.get(label_key(name), name)

    def _as_own(self, classifier: Classifier, stored: Verdict) -> Verdict:
        """Make a stored verdict the configured classifier's, with its spelling of the labels."""
        stored.classifier, stored.type = classifier.name, classifier.type
        stored.version = classifier.version
        if stored.value is not None:
            stored.value = self._spelled(classifier, stored.axis, stored.value)
        if stored.probabilities:
            probabilities: dict[str, float] = {}
            for name, probability in stored.probabilities.items():
                own = self._spelled(classifier, stored.axis, name)
                probabilities[own] = probabilities.get(own, 0.0) + probability
            stored.probabilities = probabilities
        return stored

    def _certain(self, classifier: Classifier, axis: str, answer: str | None) -> Verdict:
        if answer is None:
            return classifier.verdict(axis, Outcome.DECLINED)
        value = self._spelled(classifier, axis, answer)
        offered = classifier.offers.get(axis) or ()
        escapes = value == classifier.rubrics.get(axis, {}).get("escape") or (
            value not in offered and label_key(value) in NOTHING_FITS
        )
        probabilities = None if axis in SET_AXES else dict.fromkeys(offered, 0.0) | {value: 1.0}
        outcome = Outcome.ESCAPED if escapes else Outcome.ANSWERED
        return classifier.verdict(
            axis, outcome, value=value, confidence=1.0, probabilities=probabilities, is_final=True
        )
