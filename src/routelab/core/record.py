"""What an importer hands to the store: one item, with a label or a verdict if it has one."""

from dataclasses import dataclass

from routelab.core.verdict import Verdict

MAX_TEXT_CHARS = 16_000_000
MAX_NAME_CHARS = 500
TEXT_COLUMNS = ("text", "system", "rationale")
"""What holds a prompt or may quote one."""
GATEWAY_SOURCE = "gateway"
"""The id source of the requests that routelab's own gateway recorded."""


@dataclass(slots=True)
class Served:
    """What a gateway knew about a request besides its text, and what it did with it."""

    facts: str | None = None
    conversation: str | None = None
    status: int | None = None
    decided_by: str | None = None
    provider: str | None = None
    model: str | None = None
    served_provider: str | None = None
    served_model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    details: str | None = None
    cache_read_tokens: int | None = None
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None


@dataclass(slots=True)
class Record:
    """Times are microseconds since 1970, UTC. Either `id` or `text` is set."""

    line: int
    """Where in its file the record stands, for error messages."""
    id: str | None = None
    id_source: str = ""
    text: str | None = None
    system: str | None = None
    session: str | None = None
    timestamp: int | None = None
    axis: str | None = None
    label: str | None = None
    label_source: str | None = None
    labelled_at: int | None = None
    verdict: Verdict | None = None
    judged_at: int | None = None
    cut: bool = False
    """The text is only the start of the prompt."""
    chance: float | None = None
    """The inclusion probability: how likely this item was to be drawn for labelling."""
    label_chosen: bool = False
    """The item was chosen for what its label teaches, so the label is no fair test."""
    served: Served | None = None
    """Needs an id."""
    any_source: bool = False
    """The row does not say where its id comes from, so it may be that of any stored item."""
    labeller: str | None = None
    """Who gave the label. It is then a vote, and replaces only that person's earlier one."""
    label_correction: bool = False
    label_saw_verdicts: bool = False


def well_formed(text: str) -> str:
    """Replace half characters, which logs cut inside an emoji hold and no database accepts."""
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
