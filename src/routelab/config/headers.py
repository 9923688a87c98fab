"""The request headers that routing reads, which are also the only ones that a gateway stores."""

import re
from collections.abc import Mapping

from routelab.config.conditions import CALLER_KEYS

CALLER_HEADERS = {key: f"x-{key.replace('_', '-')}" for key in (*CALLER_KEYS, "task_type")}
SESSION_HEADERS = (
    "x-switchyard-session-id",
    "x-claude-code-session-id",
    "x-nemo-relay-session-id",
    "x-session-id",
)
SUBAGENT_HEADER, AGENT_HEADER = "x-switchyard-is-subagent", "x-switchyard-agent-id"
CLAUDE_AGENT_HEADER = "x-claude-code-agent-id"
CODEX_HEADER = "x-codex-turn-metadata"
_AGENT_HEADERS = (SUBAGENT_HEADER, AGENT_HEADER, CLAUDE_AGENT_HEADER)
SWITCHYARD_HEADERS = (*SESSION_HEADERS, "session-id", *_AGENT_HEADERS, CODEX_HEADER)

_NOT_SESSION_IDS = frozenset((*CALLER_HEADERS.values(), *_AGENT_HEADERS, CODEX_HEADER))
# A stored header may have been cut short, so Codex's cannot be read as JSON.
_CODEX_SESSION = re.compile(r'"session_id"\s*:\s*"([^"]+)"')


def session_ids_in(stored: Mapping[str, str]) -> set[str]:
    """Every session id in a request's stored headers, the config's own session header included."""
    ids = {value for name, value in stored.items() if name not in _NOT_SESSION_IDS}
    return ids.union(_CODEX_SESSION.findall(stored.get(CODEX_HEADER, "")))
