"""The mapping file, which says where each provider's models are filed in the price lists."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from routelab.catalog.sources import STDIN, Kind
from routelab.config.document import Problem, read_document
from routelab.config.fields import Name, Section, Text
from routelab.config.problems import check_name, raise_any, unknown_keys, validate
from routelab.core.locations import user_path

Milliseconds = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
_MayBeBlank = BeforeValidator(lambda value: {} if value is None else value)


def _path_alone(value: Any) -> Any:
    return value if isinstance(value, dict) else {"path": value}


class SourceEntry(Section):
    path: Name
    kind: Annotated[Kind | None, BeforeValidator(lambda kind: kind or None)] = None


class ProviderEntry(Section):
    source: Text = ""
    litellm_provider: Text = ""
    models_dev_provider: Text = ""
    key_prefix: Text = ""
    namespace: Text = ""
    latency_ms_p50: Milliseconds | None = None


class MappingFile(Section):
    sources: list[Annotated[SourceEntry, BeforeValidator(_path_alone)]] = Field(default=[])
    providers: dict[Name, Annotated[ProviderEntry, _MayBeBlank]] = Field(min_length=1)
    latency_ms_p50: dict[str, Milliseconds] = Field(default={})
    manual: list[Text] = Field(default=[])

    def latency_keys(self, provider: str, model: str) -> tuple[str, str]:
        """Return the keys that may give a model's latency: with its namespace, then without."""
        bare = model.removeprefix(self.providers[provider].namespace)
        return f"{provider}/{model}", f"{provider}/{bare}"

    def latency_of(self, provider: str, model: str) -> float | None:
        keys = self.latency_keys(provider, model)
        overrides = (self.latency_ms_p50[key] for key in keys if key in self.latency_ms_p50)
        # Arbiter's mappings write 0 for an unknown latency.
        return next(overrides, self.providers[provider].latency_ms_p50) or None


class _DeclaredProvider(Section):
    models: list[Name] = Field(default=[])


class _Declarations(Section):
    providers: dict[str, Annotated[_DeclaredProvider, _MayBeBlank]] = Field(min_length=1)


def read_mapping(
    path: Path, arguments: Sequence[str]
) -> tuple[MappingFile, dict[str, tuple[Path, Kind | None]]]:
    """Return the mapping, and each source's file and kind by its name, in their order."""
    document = read_document(path)
    mapping = validate(MappingFile, document)
    problems: list[Problem] = list(unknown_keys(mapping, ()))
    files: dict[str, tuple[Path, Kind | None]] = {}
    for entry in mapping.sources:
        file = path.parent / user_path(entry.path)
        files.setdefault(entry.path, (file.absolute() if file == STDIN else file, entry.kind))
    if files and arguments:
        problems.append((("sources",), "lists the price lists, so pass none as arguments"))
    files = files or {name: (user_path(name), None) for name in arguments}
    if not files:
        problem = "is missing. List the price lists, or pass them as arguments"
        problems.append((("sources",), problem))
    for name, provider in mapping.providers.items():
        place, source = ("providers", name, "source"), provider.source or None
        problems += check_name(place, source, "a listed source", files, "sources")
    raise_any(document, problems)
    return mapping, files


def declared_models(config: Path) -> dict[str, list[str]]:
    """Read only a config's models, since its catalog file may not exist yet."""
    providers = validate(_Declarations, read_document(config)).providers
    return {name: sorted(set(providers[name].models)) for name in sorted(providers)}
