"""Writes docs/api.md from the public docstrings: `python -m tests.docs.reference`."""

import inspect
import re
from pathlib import Path

import routelab

PAGE = Path(__file__).parents[2] / "docs/api.md"
# The other methods of these classes are for the gateway.
ONLY_METHODS = {"Router": ("from_config", "route", "classify", "review"), "Decision": ("to_dict",)}
INTRODUCTION = """# Python API

<!-- Generated from the docstrings by `python -m tests.docs.reference`. Edit those instead. -->

Use `Workbench` to ask questions of a store, `Router` to route requests, and `LocalClassifier` to train a
model without a store. Every name here can be imported from `routelab`. The [glossary](glossary.md) explains the terms.

In the examples, `lab` is `routelab.Workbench.sample()`, `router.yaml` is the sample's config, and `pd` is pandas."""


def exported():
    return {name: getattr(routelab, name) for name in routelab.__all__}


def methods(name, owner):
    """A class's own public methods, in the order of its source."""
    if not inspect.isclass(owner):
        return {}
    parts = [
        part for part in owner.__mro__[::-1] if part.__module__.startswith("routelab.workbench.")
    ]
    return {
        f"{name}.{method}": getattr(owner, method)
        for part in (owner, *parts)
        for method, member in vars(part).items()
        if (inspect.isfunction(member) or isinstance(member, classmethod))
        and method in ONLY_METHODS.get(name, [method])
        and not method.startswith(("_", "set_fit_", "set_predict_"))
        and not _is_plain_override(owner, method)
    }


def _is_plain_override(owner, method):
    """Whether the docstring in `Result` already describes this method."""
    inherited = routelab.Result in owner.__mro__[1:] and hasattr(routelab.Result, method)
    return inherited and not parameters(getattr(owner, method))


def public():
    """Each public class, method and function, by name."""
    found = {}
    for name, member in exported().items():
        found |= {name: member} | methods(name, member)
    return found


def sections(member):
    """A numpy-style docstring by heading. The opening text has the heading ""."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(member.__doc__ or ""), flags=re.M)
    return dict(zip(["", *parts[1::2]], map(str.strip, parts[::2]), strict=True))


def entries(section):
    """The names, type and description of each entry under Parameters or Attributes."""
    for entry in filter(None, re.split(r"\n(?=\S)", section)):
        head, _, description = entry.partition("\n")
        names, _, kind = head.partition(" : ")
        yield [name.strip(" *\\") for name in names.split(",")], kind, " ".join(description.split())


def parameters(member):
    """What a user passes. Results and errors are never built by the user."""
    if inspect.isclass(member) and member.__name__ not in ("Workbench", "LocalClassifier"):
        return None
    given = inspect.signature(member).parameters.values()
    return [one.replace(annotation=one.empty) for one in given if one.name != "self"]


def _signature(name, member):
    returned = inspect.signature(member).return_annotation
    kind = returned if isinstance(returned, str) else inspect.formatannotation(returned)
    kind = re.sub(r"\b(\w+\.)+", "", kind)
    arrow = "" if inspect.isclass(member) or kind == "None" or "dtype" in kind else f" -> {kind}"
    return f"`{name.split('.')[-1]}{inspect.Signature(parameters(member))}{arrow}`"


def _describe(name, member):
    yield f"{'###' if '.' in name else '##'} {name}"
    if parameters(member) is not None:
        yield _signature(name, member)
    for heading, text in sections(member).items():
        if heading in ("Parameters", "Attributes"):
            lines = [f"| {heading[:-1]} | Type | Meaning |", "|---|---|---|"]
            for names, *rest in entries(text):
                cells = [", ".join(f"`{one}`" for one in names), *rest]
                lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
            yield "\n".join(lines)
        elif heading == "Examples":
            yield "```pycon\n" + re.sub(r" *# doctest: .*", "", text) + "\n```"
        else:
            yield f"{heading}: {' '.join(text.split())}" if heading else text


def render():
    contents = " · ".join(f"[{name}](#{name.lower()})" for name in exported())
    blocks = [block for name, member in public().items() for block in _describe(name, member)]
    return "\n\n".join([INTRODUCTION, contents, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
