"""The verdict of a capability judge: its rules, its JSON Schema, and what makes one usable."""

from typing import Any, NamedTuple

SCHEMA_NAME = "CapabilityClassifierDecision"


class CardRule(NamedTuple):
    boundary: str
    applies_when: str


RULES = {
    "SUP-1": CardRule("supported", "the result is fully specified, and a local check settles it"),
    "SUP-2": CardRule(
        "supported", "every input is given or can be inspected, and the work can be tried whole"
    ),
    "SUP-3": CardRule(
        "supported", "formulas, interfaces and tolerances are stated, and real tests cover them"
    ),
    "SUP-4": CardRule(
        "supported", "a known method with a bounded search will do, and success can be tested"
    ),
    "SUP-5": CardRule(
        "supported", "it must match a reference or a spec that can be run to show near misses"
    ),
    "UNC-1": CardRule("uncertain", "it can fairly be read in ways that lead to different results"),
    "UNC-2": CardRule(
        "uncertain", "it asks for all of something, with no scope and no test of completeness"
    ),
    "LIM-1": CardRule(
        "unsupported", "exact facts must be read from noisy pictures or video, with no check"
    ),
    "LIM-2": CardRule("unsupported", "it must reproduce hidden state or undocumented behaviour"),
    "none": CardRule("unmatched", "no other rule fits"),
}

# A model writes the fields in this order, so the number comes after the reasoning.
SCHEMA: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "required": ["crux", "primary_rule", "capability_boundary", "p_solve"],
    "properties": {
        "crux": {"type": "string", "minLength": 1},
        "primary_rule": {"type": "string", "enum": list(RULES)},
        "capability_boundary": {
            "type": "string",
            "enum": list(dict.fromkeys(rule.boundary for rule in RULES.values())),
        },
        "p_solve": {"type": "number", "minimum": 0.0, "maximum": 1.0},
    },
}


def verdict_problem(verdict: Any) -> str | None:
    """Why a parsed reply cannot be used, or None if it can."""
    if not isinstance(verdict, dict) or verdict.keys() != SCHEMA["properties"].keys():
        return f"the verdict must have exactly the keys {', '.join(SCHEMA['required'])}"
    crux, rule, boundary, p_solve = (verdict[key] for key in SCHEMA["required"])
    if not isinstance(crux, str) or not crux.strip():
        return "the verdict names no crux"
    if isinstance(p_solve, bool) or not isinstance(p_solve, int | float) or not 0 <= p_solve <= 1:
        return "p_solve is not a number from 0 to 1"
    if not isinstance(rule, str) or rule not in RULES:
        return "primary_rule is not one of the rules"
    if boundary != RULES[rule].boundary:
        return f"the verdict is inconsistent: {rule} has the boundary {RULES[rule].boundary}"
    return None
