import json

import pytest
import yaml

from routelab.catalog.convert import convert_catalog
from tests.support import write_config


class Folder:
    """A mapping, its price lists and a config, written for one test."""

    def __init__(self, path):
        self.path, self.out = path, path / "catalog.yaml"

    def source(self, entries, name="prices.json"):
        (self.path / name).write_text(json.dumps(entries))
        return self.path / name

    def prices(self, *keys, provider="acme", name="prices.json", **fields):
        entry = {"litellm_provider": provider, "mode": "chat", **fields}
        return self.source(dict.fromkeys(keys, entry), name)

    def mapping(self, **sections):
        usual = {"sources": ["prices.json"], "providers": {"p": {"litellm_provider": "acme"}}}
        return write_config(self.path, usual | sections, "mapping.yaml")

    def config(self, inline=(), **models):
        provider = {"type": "openai", "endpoint": "https://llm.example/v1", "key": "${UNSET_KEY}"}
        default = {"default_provider": next(iter(models))}
        config = {
            "providers": {name: provider | {"models": it} for name, it in models.items()},
            "routers": [{"name": "all", "type": "simple", "config": default}],
            "model_catalog": list(inline),
            "model_catalog_file": self.out.name,
        }
        return write_config(self.path, config)

    def convert(self, config=None, strict=False, **sections):
        return convert_catalog(self.mapping(**sections), self.out, config=config, strict=strict)

    def written(self):
        return yaml.safe_load(self.out.read_text(encoding="utf-8"))["model_catalog"]

    def names(self):
        return [(row["provider"], row["model"]) for row in self.written()]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
