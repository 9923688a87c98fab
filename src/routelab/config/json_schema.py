"""The native format as a JSON Schema, for editors."""

from typing import Any

from routelab.config.schema import Settings


def json_schema() -> dict[str, Any]:
    return Settings.model_json_schema()
