"""The requests of one conversation, as a chat app, Claude Code and Codex shape them.

Each function yields a body, its headers and the tokens of the system prompt and tool definitions
that the body leaves out to keep the sample small.
"""

import json

AGENT_OVERHEAD_TOKENS = 2500
REPOSITORIES = {
    "storefront": "Use pnpm. Run the type checker before you finish. Never edit generated files.",
    "billing": "Money is in integer cents. Each schema change needs a migration and a test.",
    "platform": "Ask before you change anything under deploy/. Keep commits small.",
}
FOLLOW_UPS = ("Shorter, please.", "Can you give an example?", "Why is that?", "Go on.", "Thanks!")
STEPS = (
    ("I'll look at the working tree first.", "git status --short", " M src/app/main"),
    ("Let me find the relevant files.", "git ls-files src | head", "src/app/main\nsrc/app/config"),
    ("Checking the recent history.", "git log --oneline -2", "4be1c07 Tidy\n91d2a3f Add export"),
    ("Now I'll apply the change.", "git apply /tmp/change.patch", "Applied cleanly."),
    ("Running the tests.", "make test", "1 failed, 211 passed"),
    ("One test fails, so I'll fix that.", "git apply /tmp/fix.patch", "Applied cleanly."),
    ("Running the tests again.", "make test", "212 passed"),
    ("Last, the linter.", "make lint", "No problems found."),
)
_SHELL = {"type": "object", "properties": {"command": {"type": "string"}}}


def chat_app(text, turns, session, _day, rng):
    headers = {"x-session-id": session, "x-application": "assistant"}
    messages = [{"role": "user", "content": text}]
    for follow_up in rng.sample(FOLLOW_UPS, turns):
        yield {"model": "auto", "messages": messages}, headers, 0
        reply = {"role": "assistant", "content": "(The reply is left out of the sample.)"}
        messages = [*messages, reply, {"role": "user", "content": follow_up}]


def design_tool(text, _turns, session, _day, _rng):
    headers = {"x-session-id": session, "x-application": "design-tool"}
    yield {"model": "auto", "messages": [{"role": "user", "content": text}]}, headers, 0


def claude_code(text, turns, session, day, rng):
    headers = {"x-claude-code-session-id": session, "x-application": "claude-code"}
    name, rules = rng.choice(list(REPOSITORIES.items()))
    reminder = (
        f"<system-reminder>\nCLAUDE.md of {name}: {rules}\nToday is {day}.\n</system-reminder>"
    )
    messages = [{"role": "user", "content": [_block(reminder), _block(text)]}]
    body = {
        "model": "auto",
        "max_tokens": 8192,
        "system": "You help with software work in a terminal. Use the tools to read and edit.",
        "tools": [{"name": "Bash", "input_schema": _SHELL}],
    }
    for number, (said, command, output) in enumerate(STEPS[:turns]):
        yield body | {"messages": messages}, headers, AGENT_OVERHEAD_TOKENS
        call_id = f"toolu_{number}"
        call = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        messages = [
            *messages,
            {"role": "assistant", "content": [_block(said), call]},
            {"role": "user", "content": [result]},
        ]


def codex(text, turns, session, _day, rng):
    headers = {"x-session-id": session, "x-application": "codex"}
    name, rules = rng.choice(list(REPOSITORIES.items()))
    opening = (
        f"# AGENTS.md instructions for /srv/{name}\n\n<INSTRUCTIONS>\n{rules}\n</INSTRUCTIONS>",
        f"<environment_context>\n  <cwd>/srv/{name}</cwd>\n</environment_context>",
        text,
    )
    items = [
        {"type": "message", "role": "user", "content": [_block(part, "input_text")]}
        for part in opening
    ]
    body = {
        "model": "auto",
        "instructions": "You work on the user's repository through a shell. Be brief.",
        "tools": [{"type": "function", "name": "shell", "parameters": _SHELL}],
    }
    for number, (_, command, output) in enumerate(STEPS[:turns]):
        yield body | {"input": items}, headers, AGENT_OVERHEAD_TOKENS
        call_id, arguments = f"call_{number}", json.dumps({"command": command})
        items = [
            *items,
            {"type": "function_call", "call_id": call_id, "name": "shell", "arguments": arguments},
            {"type": "function_call_output", "call_id": call_id, "output": output},
        ]


def _block(text, kind="text"):
    return {"type": kind, "text": text}
