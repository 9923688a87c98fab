"""The model card: what a model answers, and how far that was checked."""

import re
from collections.abc import Mapping

from routelab.learn.axis import AxisModel

_MARKUP = re.compile(r"([\\`*_\[\]<>|$&#~!])")


def write_card(axes: Mapping[str, AxisModel], version: str, encoder: str | None) -> str:
    reads = "words and word pairs"
    if encoder is not None:
        reads += f", and passes texts it is unsure of to the encoder {_plain(encoder)}"
    lines = [
        f"# routelab local model {version}",
        "",
        f"A text classifier for `type: local` in a routelab config. It reads {reads}.",
        "",
        "**Its vocabulary comes from prompts.** `terms.json` lists words and word pairs of the",
        "training texts, secrets included if they held any, and the weights may hold embeddings",
        "of those texts. Share this folder only with those who may read the prompts.",
    ]
    for name, axis in axes.items():
        lines += ["", f"## {_plain(name)}", "", *(f"- {fact}" for fact in _describe(axis))]
    lines += ["", "These figures hold for traffic like the training traffic, and no other.", ""]
    return "\n".join(lines)


def _describe(axis: AxisModel) -> list[str]:
    facts = axis.facts
    lines = [f"Labels ({axis.kind}): {', '.join(_plain(str(label)) for label in axis.labels)}"]
    if "n_fit" in facts:
        lines.append(f"Fitted on {facts['n_fit']:,} requests.")
    if axis.certified:
        promise = f"its {axis.bound_on} on what it answers is at most {axis.max_error:.1%}"
        if axis.bound_on == "loss":
            promise = (
                f"putting it in front of the call loses at most {axis.max_error:.1%} of accuracy"
            )
        lines.append(
            f"Declines below confidence {axis.threshold:.3f}. With 95% confidence, {promise}. It "
            f"answered {facts['coverage']:.1%} of the held-out requests, of {facts['n_certify']:,}."
        )
    elif not axis.threshold:
        lines.append("It never declines for low confidence.")
    else:
        lines.append(
            f"Declines below confidence {axis.threshold:.3f}. This threshold is **uncertified**: "
            f"it comes from cross-validation and carries no bound on {axis.bound_on}."
        )
    if axis.head is not None and "encoder_share" in facts:
        lines.append(f"About {facts['encoder_share']:.0%} of texts take the encoder.")
    return lines


def _plain(name: str) -> str:
    return _MARKUP.sub(r"\\\1", " ".join(name.split()))
