"""Local models' verdicts on the stored traffic, as if they had not learnt from it."""

from statistics import median

from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.local import Local
from routelab.config.loader import Config
from routelab.core.request import Request
from routelab.lab.replay.reuse import named_by_routers
from routelab.store.traffic import StoredRequest

_TIMED_TEXTS = 15


class UnseenJudge:
    """Answers for the local models of these configs, from what their training kept."""

    def __init__(self, *configs: Config) -> None:
        self._scored = {name for config in configs for name in named_by_routers(config)}
        self._times_ms: dict[str, list[float]] = {}
        self.has_answered = False

    def covers(self, classifier: Classifier) -> bool:
        """Only the best label's probability is kept, and a `score` rule may read another's."""
        return (
            isinstance(classifier, Local)
            and classifier.has_unseen_answers
            and (classifier.name not in self._scored or classifier.is_binary)
        )

    def judge(self, classifier: Local, stored: StoredRequest, request: Request) -> Judgement | None:
        """Return None where the model's own verdict is the one to take."""
        version = classifier.model_version
        was_served = any(verdict.model_version == version for verdict in stored.live)
        if was_served or not stored.has_text or not self.covers(classifier):
            return None
        judgement = classifier.judge_unseen(request)
        if judgement is None:
            return None
        if len(times := self._times_ms.setdefault(version, [])) < _TIMED_TEXTS:
            times.append(classifier.usual_ms(request))
        latency_ms = round(median(times), 4)
        for verdict in judgement.verdicts:
            verdict.latency_ms = latency_ms
        self.has_answered = True
        return judgement
