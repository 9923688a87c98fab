"""A model that answers in its own words, for the tuners."""

from typing import Any

from routelab.classifiers.remote import Remote
from routelab.config.classifiers import LlmEntry
from routelab.config.loader import Config
from routelab.core.record import well_formed
from routelab.core.verdict import Outcome, Verdict
from routelab.providers.chat import answer_text, chat_call
from routelab.providers.targets import Target
from routelab.providers.wire import Call

AXIS = "text"


class FreeText(Remote):
    """A classifier in form only, so that its calls are cached, retried and capped like the rest.

    `model` names a model or an alias. The reply is the value of the one verdict.
    """

    def __init__(self, config: Config, model: str, name: str, prompt: str, max_tokens: int) -> None:
        options = {
            "alias" if model in config.settings.aliases else "model": model,
            "labels": [AXIS],
            "max_input_chars": -1,
            "timeout": "300s",
        }
        entry = LlmEntry.model_validate({"name": name, "type": "llm", "config": options})
        super().__init__(entry, [AXIS], config)
        self._prompt, self.expected_output_tokens = prompt, max_tokens

    def build(self, target: Target, text: str) -> Call:
        return chat_call(target, self._prompt, text, self.expected_output_tokens, False, {})

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        if not (said := (answer_text(target, reply) or "").strip()):
            return [self.failure(AXIS, "the reply holds no text")]
        return [self.verdict(AXIS, Outcome.ANSWERED, value=well_formed(target.redact(said)))]
