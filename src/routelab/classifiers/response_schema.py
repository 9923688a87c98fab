"""Checks a reply against a user's JSON Schema, with no network and in bounded time."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from routelab.classifiers.structured import UnusableReplyError, without_keywords
from routelab.core.matching import compile_regex

MAX_REFERENCES = 10_000
"""References that lead to references can double the work at each step."""


def check_reply(schema: dict[str, Any], reply: Any) -> None:
    draft = validators.validator_for(schema, default=Draft202012Validator)
    followed = 0

    def counted(keyword: str) -> Any:
        def follow(*arguments: Any) -> Any:
            nonlocal followed
            followed += 1
            if followed > MAX_REFERENCES:
                raise RecursionError
            return draft.VALIDATORS[keyword](*arguments)

        return follow

    keywords = {
        keyword: counted(keyword) for keyword in draft.VALIDATORS if keyword.lower().endswith("ref")
    }
    bounded = validators.extend(draft, keywords | {"pattern": _pattern})  # type: ignore[no-untyped-call]
    # On meeting `$schema`, jsonschema would go back to its own, unbounded keywords.
    schema = without_keywords(schema, ["$schema"], str)
    try:
        # An empty registry keeps jsonschema from fetching what a reference names.
        error = next(bounded(schema, registry=Registry()).iter_errors(reply), None)
    except (RecursionError, Unresolvable):
        raise UnusableReplyError("the schema's references lead nowhere, or never end") from None
    except OverflowError:
        raise UnusableReplyError("the reply holds a number that is too large") from None
    if error is not None:
        raise UnusableReplyError(
            f"the reply breaks the schema at {error.json_path}: {error.message}"
        )


def _pattern(_: Any, pattern: str, instance: Any, __: Any) -> Iterator[ValidationError]:
    text = instance.encode("utf-8", "replace") if isinstance(instance, str) else None
    if text is not None and not compile_regex(pattern).search(text):
        yield ValidationError(f"it does not match {pattern}")
