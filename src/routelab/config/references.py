"""Checks that span sections: every name must lead to something that can do the job."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from routelab.config.classifiers import Entry, LlmOptions, LocalOptions, RemoteOptions
from routelab.config.document import Place, Problem
from routelab.config.problems import check_name
from routelab.config.schema import Provider, Settings
from routelab.core.errors import not_a
from routelab.core.verdict import MERGED

MAX_ALIAS_DEPTH = 5
"""An alias and four nested steps, as in Arbiter."""


def broken_references(settings: Settings) -> Iterator[Problem]:
    alias_problems = [*_alias_problems(settings), *_alias_nesting_problems(settings)]
    yield from alias_problems
    yield from _catalog_problems(settings)
    yield from _classifier_problems(settings, aliases_resolve=not alias_problems)


def check_provider(settings: Settings, place: Place, name: str | None) -> Iterator[Problem]:
    return check_name(place, name, "a provider", settings.providers, "providers")


def check_model(
    provider: Provider | None, place: Place, model: str | None, what: str
) -> Iterator[Problem]:
    """Yield a problem if the provider lacks the model. One that declares none takes any."""
    if provider and provider.models:
        yield from check_name(place, model, what, provider.models, "models")


def _alias_problems(settings: Settings) -> Iterator[Problem]:
    known = [*settings.routable_aliases, *settings.providers]
    for name, alias in settings.aliases.items():
        if name in settings.providers or settings.provider_of(name):
            yield ("aliases", name), "has the name of a provider or of a declared model"
        for index, member in enumerate(alias.destinations):
            place: Place = ("aliases", name)
            place += ("members", index) if alias.type == "group" else ()
            if provider := settings.providers.get(member.provider):
                what = f'a model of "{member.provider}"'
                yield from check_model(provider, (*place, "model"), member.model, what)
            else:
                yield from check_name(
                    (*place, "provider"), member.provider, "a provider", known, "choices"
                )


def _alias_nesting_problems(settings: Settings) -> Iterator[Problem]:
    inner = {
        name: {member.provider for member in alias.destinations} & settings.aliases.keys()
        for name, alias in settings.aliases.items()
    }
    depth: dict[str, int] = {}
    try:
        for name in TopologicalSorter(inner).static_order():
            depth[name] = 1 + max((depth[other] for other in inner[name]), default=0)
            if depth[name] == MAX_ALIAS_DEPTH + 1:
                yield ("aliases", name), f"is nested more than {MAX_ALIAS_DEPTH} aliases deep"
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield ("aliases", cycle[0]), f"leads back to itself: {' -> '.join(cycle)}"


def _catalog_problems(settings: Settings) -> Iterator[Problem]:
    seen = set()
    for index, row in enumerate(settings.model_catalog):
        place = ("model_catalog", index)
        provider, what = settings.providers.get(row.provider), f'a model of "{row.provider}"'
        yield from check_provider(settings, (*place, "provider"), row.provider)
        yield from check_model(provider, (*place, "model"), row.model, what)
        if (row.provider, row.model) in seen:
            yield place, f"repeats {row.provider}/{row.model}"
        seen.add((row.provider, row.model))


def _classifier_problems(settings: Settings, aliases_resolve: bool) -> Iterator[Problem]:
    types = {entry.name: entry.type for entry in settings.classifiers}
    paid = [entry.name for entry in settings.classifiers if isinstance(entry.config, RemoteOptions)]
    seen = set()
    for index, entry in enumerate(settings.classifiers):
        if entry.name in seen:
            yield ("classifiers", index, "name"), f'is "{entry.name}", which is already taken'
        if entry.name == MERGED:
            yield ("classifiers", index, "name"), f'is "{MERGED}", which names the merged answer'
        seen.add(entry.name)
        options, place = entry.config, ("classifiers", index, "config")
        if isinstance(options, LocalOptions) and options.audit:
            teacher, what = options.audit.teacher, "a classifier that calls a model"
            yield from check_name((*place, "audit", "teacher"), teacher, what, paid, "choices")
        if not isinstance(options, RemoteOptions):
            continue
        if aliases_resolve and (problem := _target_problem(settings, entry, options)):
            yield (*place, "alias" if options.alias else "model"), problem
        fallback, at = options.fallback, (*place, "fallback")
        yield from check_name(at, fallback, "a classifier", types, "classifiers")
        if fallback in paid and (entry.type, types[fallback]) != ("decisions", "llm"):
            rule = "The only paid fallback allowed is from decisions to llm"
            yield at, f'is "{fallback}", of type {types[fallback]}. {rule}'


def _target_problem(settings: Settings, entry: Entry, options: RemoteOptions) -> str | None:
    if options.alias is not None:
        if options.alias not in (routable := settings.routable_aliases):
            return not_a(options.alias, "a pinned or group alias", routable, "aliases to call")
        reached = _destinations(settings, options.alias)
    elif owner := settings.provider_of(model := options.model or ""):
        reached = {(owner, True)}
    else:
        declared = [name for provider in settings.providers.values() for name in provider.models]
        return not_a(model, "a declared model", declared, "models", may_be_model=True)
    for name, names_a_model in sorted(reached):
        provider = settings.providers[name]
        leads = f'leads to "{name}", a provider of type {provider.type}'
        if (None if provider.chats else provider.type) != entry.provider_type:
            return f"{leads}, which a classifier of type {entry.type} cannot call"
        if isinstance(options, LlmOptions) and options.logprobs and provider.type == "anthropic":
            return f"{leads}, which gives no logprobs"
        if entry.provider_type != "classify" and not names_a_model and not provider.models:
            return f"{leads}, but names no model, and the provider declares none"
    return None


def _destinations(settings: Settings, alias: str) -> set[tuple[str, bool]]:
    """Return each provider that the alias can reach, and whether a model is named on the way."""
    reached = {(alias, False)}
    for _ in range(MAX_ALIAS_DEPTH):
        nested = {step for step in reached if step[0] in settings.aliases}
        reached -= nested
        reached |= {
            (member.provider, named or member.model is not None)
            for name, named in nested
            for member in settings.aliases[name].destinations
        }
    return reached
