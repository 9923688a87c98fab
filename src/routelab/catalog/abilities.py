"""What each model accepts: what is known of its family, overridden by its row in the catalog."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from routelab.config.schema import CatalogRow

EFFORT_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True, slots=True)
class Abilities:
    """The defaults describe an unknown model, whose requests are left as they are."""

    max_output_tokens: int | None = None
    max_input_tokens: int | None = None
    images: bool | None = None
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """For chat completions. Reasoning models refuse the first; many servers know only that one."""
    refused_limit_field: str | None = None
    """The other field, if the model is known to refuse it."""
    temperature: Literal["always", "without_reasoning", "never"] = "always"
    """When it takes `temperature` and the other sampling settings."""
    efforts: tuple[str, ...] | None = None
    """The effort levels that it takes. Empty if it takes none, and None if that is unknown."""
    reasons_by_default: bool = False
    """It spends output tokens on reasoning even if the request does not ask for any."""
    thinking: tuple[str, ...] | None = None
    """The types that it takes in Anthropic's `thinking` field."""
    system_in_conversation: bool | None = None
    """It takes a system message after the first turn."""
    stop_sequences: bool = True
    forced_tool_choice: bool = True
    tools_need_responses: bool = False
    """It takes tools together with reasoning only through OpenAI's Responses API."""
    thought_signatures: bool = False
    """It refuses a tool call of the current turn that comes back without its signature."""
    cache_control: bool = False
    """It caches a prompt only where `cache_control` marks it, in either format."""

    def nearest_effort(self, wanted: str) -> str | None:
        """Return the level to send: `wanted`, else the nearest, or None if it takes no effort."""
        if self.efforts is None or wanted in self.efforts or wanted not in EFFORT_LEVELS:
            return None if self.efforts == () else wanted
        # Someone who asks for a little reasoning should still get some.
        levels = [level for level in EFFORT_LEVELS if level in self.efforts and level != "none"]
        rank = EFFORT_LEVELS.index
        return min(levels, key=lambda level: abs(rank(level) - rank(wanted)), default=None)

    def reasons_at(self, effort: str | None) -> bool:
        """Tell whether it reasons when it is sent this effort, or none."""
        return self.reasons_by_default if effort is None else effort != "none"

    def takes_temperature(self, effort: str | None) -> bool:
        """Tell whether it takes sampling settings when it is sent this effort, or none."""
        if self.temperature == "without_reasoning":
            return not self.reasons_at(effort)
        return self.temperature == "always"


_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_MAX = (*_LOW_TO_HIGH, "xhigh", "max")

_GPT_4 = Abilities(16_384, 128_000, images=True, efforts=(), system_in_conversation=True)
_O_SERIES = Abilities(
    100_000,
    200_000,
    limit_field="max_completion_tokens",
    refused_limit_field="max_tokens",
    temperature="never",
    efforts=_LOW_TO_HIGH,
    reasons_by_default=True,
    system_in_conversation=True,
    stop_sequences=False,
)
_GPT_5 = replace(_O_SERIES, max_output_tokens=128_000, max_input_tokens=272_000, images=True)
_GPT_5_2 = replace(
    _GPT_5,
    temperature="without_reasoning",
    efforts=("none", *_LOW_TO_HIGH, "xhigh"),
    reasons_by_default=False,
)
_GPT_5_4 = replace(_GPT_5_2, max_input_tokens=922_000, tools_need_responses=True)
_GPT_5_6 = replace(_GPT_5_4, efforts=("none", *_LOW_TO_MAX), reasons_by_default=True)

_CLAUDE = Abilities(
    max_input_tokens=200_000,
    images=True,
    efforts=(),
    thinking=("enabled", "disabled"),
    system_in_conversation=False,
    cache_control=True,
)
_CLAUDE_4_6 = replace(
    _CLAUDE,
    max_output_tokens=128_000,
    max_input_tokens=1_000_000,
    efforts=(*_LOW_TO_HIGH, "max"),
    thinking=("adaptive", "enabled", "disabled"),
)
_CLAUDE_4_7 = replace(
    _CLAUDE_4_6, temperature="never", efforts=_LOW_TO_MAX, thinking=("adaptive", "disabled")
)
_CLAUDE_5 = replace(_CLAUDE_4_7, reasons_by_default=True, system_in_conversation=True)
_CLAUDE_5_5 = replace(_CLAUDE_5, thinking=("adaptive",), forced_tool_choice=False)

_GEMINI = Abilities(65_536, 1_048_576, images=True, efforts=_LOW_TO_HIGH, reasons_by_default=True)

# The first match counts. A vendor's last pattern gives later models the newest known abilities.
_FAMILIES = {
    r"gpt-3\.5|gpt-4-turbo|gpt-4o-2024-05": replace(
        _GPT_4, max_output_tokens=4096, max_input_tokens=None, images=None
    ),
    r"(chat)?gpt-4o": _GPT_4,
    r"gpt-4\.1": replace(_GPT_4, max_output_tokens=32_768, max_input_tokens=1_047_576),
    r"gpt-4(-|$)": Abilities(efforts=(), system_in_conversation=True),
    r"o[134](-|$)": _O_SERIES,
    r"gpt-[5-9][.\d]*-(chat|pro|codex)": replace(_GPT_5, max_input_tokens=None, efforts=None),
    r"gpt-5(-|$)": replace(_GPT_5, efforts=("minimal", *_LOW_TO_HIGH)),
    r"gpt-5\.1": replace(_GPT_5_2, efforts=("none", *_LOW_TO_HIGH)),
    r"gpt-5\.[23]": _GPT_5_2,
    r"gpt-5\.4-(mini|nano)": replace(_GPT_5_4, max_input_tokens=272_000),
    r"gpt-5\.4": _GPT_5_4,
    r"gpt-5\.5": replace(_GPT_5_4, reasons_by_default=True),
    r"gpt-5\.[6-9]|gpt-6-(sol|luna)": _GPT_5_6,
    r"gpt-[6-9]": replace(_GPT_5_6, temperature="never", efforts=_LOW_TO_MAX),
    r"claude-3-7|claude-(haiku|sonnet)-4(?![-.][6-9]\b)": replace(
        _CLAUDE, max_output_tokens=64_000
    ),
    r"claude-3[-.]5": replace(_CLAUDE, max_output_tokens=8192, thinking=()),
    r"claude-3-(haiku|sonnet|opus)": replace(_CLAUDE, max_output_tokens=4096, thinking=()),
    r"claude-opus-4[-.]5": replace(_CLAUDE, max_output_tokens=64_000, efforts=_LOW_TO_HIGH),
    r"claude-\w+-4[-.]6": _CLAUDE_4_6,
    r"claude-opus-4[-.]7": _CLAUDE_4_7,
    r"claude-opus-4[-.]8": replace(_CLAUDE_4_7, system_in_conversation=True),
    r"claude-opus-4": replace(_CLAUDE, max_output_tokens=32_000),
    r"claude-haiku-5|claude-sonnet-5(?![-.]\d\b)": replace(_CLAUDE_5, system_in_conversation=False),
    r"claude-opus-5(?![-.]\d\b)": _CLAUDE_5,
    r"claude-(fable|mythos)-5(?![-.]\d\b)": replace(_CLAUDE_5, thinking=("adaptive",)),
    r"claude-sonnet-5": replace(_CLAUDE_5_5, thinking=("adaptive", "between_tools")),
    r"claude-[a-z]+-[5-9]": _CLAUDE_5_5,
    r"claude": Abilities(cache_control=True),
    r"gemini-2\.5-flash": replace(_GEMINI, efforts=("none", "minimal", *_LOW_TO_HIGH)),
    r"gemini-2\.5": _GEMINI,
    r"gemini-([3-9]|(pro|flash|flash-lite)-latest)": replace(_GEMINI, thought_signatures=True),
}
_UNKNOWN = Abilities()


def abilities_of(model: str, row: CatalogRow | None = None) -> Abilities:
    """Describe a model from its name and, where there is one, its row in the catalog."""
    known = _family_of(model)
    if row is None:
        return known
    stated: dict[str, Any] = {
        "max_output_tokens": row.max_output_tokens or known.max_output_tokens,
        "max_input_tokens": row.max_input_tokens or known.max_input_tokens,
        "images": "image" in row.input_modalities if row.input_modalities else known.images,
    }
    # Price lists have these two flags, which `catalog convert` keeps in a row's metadata.
    reasoning, temperature = row.metadata.get("reasoning"), row.metadata.get("temperature")
    if reasoning is False:
        stated |= {"efforts": (), "thinking": (), "reasons_by_default": False}
    elif reasoning is True and not (known.efforts or known.thinking):
        stated |= {"efforts": None, "thinking": None}
    if isinstance(temperature, bool) and known.temperature != "without_reasoning":
        stated["temperature"] = "always" if temperature else "never"
    if row.abilities is not None:
        for name, value in row.abilities.model_dump(exclude_none=True).items():
            stated[name] = tuple(value) if isinstance(value, list) else value
    if field := stated.get("limit_field"):
        other = "max_tokens" if field == "max_completion_tokens" else "max_completion_tokens"
        stated["refused_limit_field"] = other
    return replace(known, **stated)


@lru_cache(maxsize=1024)
def _family_of(model: str) -> Abilities:
    for pattern, abilities in _FAMILIES.items():
        # Hosts add prefixes, as in openai/gpt-5.5, ft:gpt-4o:acme and us.anthropic.claude-opus-5.
        if re.search(f"(?:^|[/:.])(?:{pattern})", model, re.IGNORECASE):
            # An aggregator, which names models VENDOR/MODEL, picks the vendor's API by itself.
            return replace(abilities, tools_need_responses=False) if "/" in model else abilities
    return _UNKNOWN
