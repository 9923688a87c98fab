"""Switchyard's clients and targets, as providers and pinned aliases."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from routelab.config.dialects.draft import Draft, Json, chat_provider, present, seconds, variable
from routelab.config.dialects.switchyard_schema import (
    DecisionClient,
    DecisionTarget,
    LlmClient,
    LlmTarget,
    Table,
    name_problem,
)
from routelab.config.document import Place

T = TypeVar("T", bound=Table)


@dataclass(frozen=True)
class Target:
    alias: str
    member: Json
    """Its provider, model and extra body."""
    timeout_ms: int | None


def tables(draft: Draft, section: str) -> Json:
    written = draft.document.value.get(section)
    return written if isinstance(written, dict) else {}


class Targets:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._found: dict[tuple[str, str], Target] = {}
        self._clients: dict[tuple[str, str], tuple[str, int | None]] = {}
        """Each client's provider and timeout."""
        route_ids = set(draft.taken)
        chat = dict(self._read("targets", LlmTarget))
        deciding = dict(self._read("decision_targets", DecisionTarget))
        draft.taken |= {table.id for group in (chat, deciding) for table in group.values()}

        for name, llm in self._read("llm_clients", LlmClient):
            self._clients["llm_client", name] = self._llm_provider(name, llm), llm.timeout_ms
        for name, host in self._read("decision_clients", DecisionClient):
            provider = {
                "type": "decisions",
                "endpoint": host.endpoint,
                "format": "systemone" if host.format == "system_one" else "openai",
                "key": variable(host.api_key_env),
            }
            added = draft.add_provider(name, provider)
            self._clients["decision_client", name] = added, host.timeout_ms

        for name, target in chat.items():
            unsent = ("system_prompt", "reasoning_effort", "omit_body_fields")
            draft.not_carried(target, ("targets", name), unsent)
            member = {"model": target.id, "extra_body": target.extra_body or None}
            self._add(("targets", name), ("llm_client", target.llm_client), member)
        for name, judge in deciding.items():
            client = ("decision_client", judge.decision_client)
            self._add(("decision_targets", name), client, {"model": judge.id})

        for served in draft.providers.values():
            # A declared model would outrank a route of the same name.
            if route_ids.intersection(served.get("models", ())):
                del served["models"]

    def get(self, name: str, place: Place, section: str = "targets") -> Target | None:
        """Return a target, or None if it is unknown or invalid. Either is reported as an error."""
        known = tables(self._draft, section)
        self._draft.check_name(place, name, f"one of [{section}]", known, "choices")
        return self._found.get((section, name))

    def _read(self, section: str, schema: type[T]) -> Iterator[tuple[str, T]]:
        for name, value in tables(self._draft, section).items():
            if problem := name_problem(name):
                self._draft.error((section, name), f"has a name that {problem}")
            if table := self._draft.read(schema, value, (section, name)):
                yield name, table

    def _llm_provider(self, name: str, client: LlmClient) -> str:
        place, anthropic = ("llm_clients", name), client.format == "anthropic_messages"
        self._draft.not_carried(client, place, ("forward_auth", "failure_cooldown_ms"))
        if client.format == "openai_responses":
            problem = "is not carried over: this client is called at /chat/completions"
            self._draft.note((*place, "format"), problem)
        provider = {
            **chat_provider(client.base_url, anthropic),
            "key": variable(client.api_key_env),
            "headers": client.extra_headers or None,
            "timeout": seconds(client.timeout_ms and client.timeout_ms / 1000),
            "retry_max": client.max_retries,
        }
        return self._draft.add_provider(name, provider)

    def _add(self, place: tuple[str, str], client: tuple[str, str], member: Json) -> None:
        draft, (key, name) = self._draft, client
        known = tables(draft, f"{key}s")
        draft.check_name((*place, key), name, f"one of [{key}s]", known, "choices")
        if client not in self._clients:
            return
        provider, timeout_ms = self._clients[client]
        member = present({"provider": provider, **member})
        if member["model"] not in (models := draft.providers[provider].setdefault("models", [])):
            models.append(member["model"])
        alias = draft.add_alias(place[1], {"type": "pinned", **member})
        self._found[place] = Target(alias, member, timeout_ms)
