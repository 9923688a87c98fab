"""A prompt as each client sends it. The shapes are the clients' own, and the contents made up."""

NOTES = "Always refactor a function, add a unit test and prove it step by step.\n" * 150


def user(*blocks):
    return {"role": "user", "content": [{"type": "text", "text": block} for block in blocks]}


def tag(name, inner=NOTES):
    return f"<{name}>\n{inner}\n</{name}>"


def claude_code(prompt):
    opened = "<ide_opened_file>The user opened compile.py</ide_opened_file>"
    cleared = "<command-name>/clear</command-name>\n  <command-args></command-args>"
    return [user(tag("system-reminder"), cleared, opened, prompt, tag("system-reminder") + "\n")]


def codex(prompt):
    return [
        {"role": "developer", "content": NOTES},
        user(f"# AGENTS.md instructions for /srv\n\n{tag('INSTRUCTIONS')}"),
        user(tag("environment_context", "<cwd>/srv</cwd>")),
        user(f"# Context from my IDE setup:\n\n{NOTES}\n## My request for Codex:\n{prompt}\n"),
    ]


def cline(prompt):
    progress = f"\n# task_progress RECOMMENDED\n\n{NOTES}"
    return [user(tag("task", prompt), progress, tag("environment_details"))]


def roo(prompt):
    mentioned = f'<file_content path="a.py">\n{NOTES}</file_content>'
    return [user(f"{tag('user_message', prompt)}\n\n{mentioned}", tag("environment_details"))]


def opencode(prompt):
    call = 'Called the Read tool with the following input: {"filePath":"/srv/a.py"}'
    return [user(prompt, call, f"<file>\n00001| {NOTES}</file>", tag("system-reminder"))]


def continue_(prompt):
    return [user(f"This is the currently open file:\n\n```a.py\n{NOTES}\n```\n", prompt)]


def copilot(prompt):
    around = map(tag, ("attachments", "context", "editorContext", "reminderInstructions"))
    return [
        user(tag("environment_info") + "\n" + tag("workspace_info")),
        user("\n".join([*around, tag("userRequest", prompt)])),
    ]


def open_webui(prompt):
    rules = f"### Task:\nRespond to the user query using the provided context.\n{NOTES}"
    return [user(f"{rules}\n{tag('context')}\n\n{tag('user_query', prompt)}\n")]


CLIENTS = [claude_code, codex, cline, roo, opencode, continue_, copilot, open_webui]
