"""Each mode of a Switchyard `llm_classifier` route, as a judge and the router that asks it."""

from dataclasses import dataclass

from routelab.config.dialects.draft import (
    Draft,
    Json,
    label_problem,
    present,
    seconds,
    serving,
    verbatim,
)
from routelab.config.dialects.switchyard_schema import (
    Capability,
    Custom,
    Decision,
    Escalation,
    EscalationSettings,
    JudgeRoute,
    Policy,
)
from routelab.config.dialects.switchyard_targets import Target, Targets
from routelab.config.document import Place
from routelab.config.routers import ROUNDING_TOLERANCE
from routelab.config.schema import DEFAULT_PROVIDER_TIMEOUT

_DECISION_WINDOW = 10
_DECISION_QUESTION = "Which model does this task need in order to be completed correctly?"
_WEAK_OPTION = "a small, inexpensive model will complete the whole task"
_STRONG_OPTION = "only a frontier model is likely to complete it"


@dataclass(frozen=True)
class RouterPlan:
    """A router's type and options, before the model names that select it are known."""

    type: str
    options: Json


def serve_from(alias: str) -> RouterPlan:
    return RouterPlan("policy", {"rules": [{"when": {}, "target": alias}]})


class ModeReader:
    """Reads one route. Methods report why, and return None, if it is invalid or left out."""

    def __init__(self, draft: Draft, targets: Targets, place: Place) -> None:
        self._draft, self._targets, self._place = draft, targets, place
        self._name = "-".join(map(str, place[1:]))

    def plan(self, route: JudgeRoute) -> RouterPlan | None:
        if route.session_affinity is not None and route.classify_trigger is not None:
            problem = 'is the old form of "classify_trigger". Keep one of them'
            self._error("session_affinity", problem)
        if isinstance(route, Escalation):
            return self._escalation(route)
        if route.message_hash_fallback and route.trigger == "every_request":
            needs = 'needs `session_affinity = true`, or `classify_trigger = "new_session"`'
            self._error("message_hash_fallback", needs)
        if isinstance(route, Custom):
            return self._custom(route)
        assert isinstance(route, Capability)
        return self._capability(route) if route.decision is None else self._decision(route)

    def _capability(self, route: Capability) -> RouterPlan | None:
        if route.base_threshold is None:
            self._error("base_threshold", "is missing")
        elif route.base_threshold + 2 * (route.threshold_step or 0) > 1 + ROUNDING_TOLERANCE:
            self._error("threshold_step", "takes base_threshold + 2 * threshold_step above 1")
        judge, tiers = self._get(route.classifier_target, "classifier_target"), self._tiers(route)
        if not judge or not tiers:
            return None
        options = {
            "judge": self._judge("capability_judge", route, judge, self._window(route)),
            **tiers,
            **route.model_dump(include={"base_threshold", "threshold_step", "unmatched_steps"}),
            "fail_open": route.fail_open,
        }
        return RouterPlan("capability", options)

    def _decision(self, route: Capability) -> RouterPlan | None:
        for key in ("base_threshold", "threshold_step", "unmatched_steps"):
            if getattr(route, key) is not None:
                self._error(key, 'has no use beside "decision", whose cutoff takes its place')
        self._draft.not_carried(route, self._place, ("prompt", "max_output_tokens"))
        at, tiers = (*self._place, "decision"), self._tiers(route)
        judge_at = (*self._place, "classifier_target")
        judge = self._targets.get(route.classifier_target, judge_at, "decision_targets")
        decision = self._draft.read(Decision, route.decision, at)
        if not judge or not tiers or not decision:
            return None
        self._draft.not_carried(decision, at, ("candidates", "evidence"))
        # Instructions that were written for Switchyard speak of the options by its names.
        weak, strong = ("efficient", "capable") if decision.instructions else ("weak", "strong")
        question = {
            "axis": "tier",
            "instructions": verbatim(decision.instructions) or _DECISION_QUESTION,
            "labels": {weak: _WEAK_OPTION, strong: _STRONG_OPTION},
            "escape": strong,  # Else a third option is added, and the two no longer sum to 1.
        }
        window = _DECISION_WINDOW if route.recent_turn_window is None else route.recent_turn_window
        name = self._draft.add_classifier(
            f"{self._name}-judge",
            {"type": "decisions", "on_demand": True},
            {**self._call(route, judge), "questions": {"route": question}},
        )
        options = {
            "judge": name,
            **tiers,
            # Strong only above the cutoff, so weak from 1 - cutoff up, that value included.
            "label": weak,
            "base_threshold": round(1 - decision.cutoff, 12),
            "recent_turn_window": window or None,
            "fail_open": route.fail_open,
        }
        return RouterPlan("capability", options)

    def _custom(self, route: Custom) -> RouterPlan | None:
        policy = self._draft.read(Policy, route.policy, (*self._place, "policy"))
        key = "targets" if route.models is None else "models"
        groups = self._listed(route) if route.models is None else self._grouped(route, route.models)
        if groups is None:
            return None
        judges, choices = groups
        at = (*self._place, "default_target")
        self._draft.check_name(at, route.default_target, "a choice", choices, "choices")
        if not policy or not judges or not all(choices.values()):
            return None
        if problem := label_problem(list(choices)):
            self._draft.note(self._place, f"is left out: {key} {problem}")
            return None
        aliases = {label: self._chain(label, members).alias for label, members in choices.items()}
        if len(aliases) == 1:
            return serve_from(*aliases.values())
        asked = {
            **self._window(route),
            "labels": list(choices),
            "selector": policy.selector,
            "response_schema": route.response_schema,
        }
        # The releases that have `models` hand a judge's error to the caller.
        fail_open = False if route.fail_open is None and route.models else route.fail_open
        options = {
            "judge": self._judge("custom_judge", route, self._chain("judges", judges), asked),
            "targets": aliases,
            "default_target": route.default_target,
            "fail_open": fail_open,
        }
        return RouterPlan("custom", options)

    def _listed(self, route: Custom) -> tuple[list[Target], dict[str, list[Target]]] | None:
        if route.targets is None or route.classifier_target is None:
            self._draft.error(self._place, 'needs "classifier_target" and "targets", or "models"')
            return None
        choices = {name: self._all([name], "targets") for name in route.targets}
        models = [target.member["model"] for group in choices.values() for target in group]
        if len(choices) < len(route.targets) or len(set(models)) < len(models):
            self._error("targets", "has the same target, or the same model id, twice")
        return self._all([route.classifier_target], "classifier_target"), choices

    def _grouped(
        self, route: Custom, models: dict[str, list[str]]
    ) -> tuple[list[Target], dict[str, list[Target]]] | None:
        for key in ("classifier_target", "targets"):
            if getattr(route, key) is not None:
                self._error(key, 'has no use beside "models". Keep one of them')
        # The router falls back through its targets in order, so `any` comes first.
        groups = {"any": models.get("any", []), "judge": models.get("judge", []), **models}
        for label, names in groups.items():
            at = (*self._place, "models", label)
            if not names:
                self._draft.error(at, "must list at least one target")
            elif label != "judge" and (outside := set(names) - set(groups["any"])):
                self._draft.error(at, f'has "{min(outside)}", which is not in models.any')
        choices = {label: self._all(names, "models", label) for label, names in groups.items()}
        return choices.pop("judge"), choices

    def _escalation(self, route: Escalation) -> RouterPlan | None:
        if route.trigger != "every_request" and route.classify_trigger:
            self._error("classify_trigger", "has no use in escalation mode, which judges each turn")
        unused = ("base_threshold", "threshold_step", "recent_turn_window", "session_affinity")
        for key in (*unused, "message_hash_fallback"):
            if (given := getattr(route, key)) is None or given is False:
                continue
            # Without `mode`, Switchyard takes these and does nothing with them.
            report = self._draft.error if route.mode else self._draft.note
            report((*self._place, key), "has no use in escalation mode")
        at = (*self._place, "escalation")
        settings = self._draft.read(EscalationSettings, route.escalation, at)
        judge, tiers = self._get(route.classifier_target, "classifier_target"), self._tiers(route)
        if not settings or not judge or not tiers:
            return None
        if settings.deescalation is not None:
            self._draft.note((*at, "deescalation"), "is not carried over: a session stays strong")
        options = {
            "judge": self._judge("escalation_judge", route, judge, {}),
            **tiers,
            **settings.model_dump(exclude={"deescalation"}),
            "fail_open": route.fail_open,
        }
        return RouterPlan("escalation", options)

    def _judge(self, kind: str, route: JudgeRoute, target: Target, more: Json) -> str:
        options = {
            **self._call(route, target),
            "max_output_tokens": route.max_output_tokens,
            "response_format_type": route.response_format_type,
            **more,
            "prompt": verbatim(route.prompt),
        }
        return self._draft.add_classifier(f"{self._name}-judge", {"type": kind}, options)

    def _call(self, route: JudgeRoute, target: Target) -> Json:
        limit_ms = route.judge_deadline_ms or target.timeout_ms
        timeout = seconds(limit_ms / 1000 if limit_ms else DEFAULT_PROVIDER_TIMEOUT)
        return {"alias": target.alias, "timeout": timeout, "max_input_chars": -1}

    def _window(self, route: JudgeRoute) -> Json:
        if len(self._place) > 2 and route.recent_turn_window is None:
            return {"turn": "last"}  # A sub-agent is judged on the task that it was just handed.
        return present({"recent_turn_window": route.recent_turn_window})

    def _tiers(self, route: Capability | Escalation) -> Json | None:
        weak = self._get(route.weak_target, "weak_target")
        strong = self._get(route.strong_target, "strong_target")
        return {"weak": weak.alias, "strong": strong.alias} if weak and strong else None

    def _chain(self, label: str, targets: list[Target]) -> Target:
        """Combine targets so that the first serves, and the others are its fallbacks."""
        if len(targets) == 1:
            return targets[0]
        group = serving([target.member for target in targets])
        return Target(self._draft.add_alias(f"{self._name}-{label}", group), {}, None)

    def _all(self, names: list[str], *key: str) -> list[Target]:
        return list(filter(None, [self._get(name, *key) for name in names]))

    def _get(self, name: str, *key: str) -> Target | None:
        return self._targets.get(name, (*self._place, *key))

    def _error(self, key: str, problem: str) -> None:
        self._draft.error((*self._place, key), problem)
