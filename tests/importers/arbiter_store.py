"""Writes stores in Arbiter's format, sharing no code with the importer.

`ArbiterStore` writes single rows. `write_traffic` fills one with every kind of row, and returns
the verdicts that went in.
"""

import hashlib
import json
import random
import sqlite3
from dataclasses import dataclass
from datetime import datetime, timedelta

START = datetime(2026, 9, 17, 10, 0, 0)
COLUMNS = {
    "id": "INTEGER PRIMARY KEY",
    "trace_id": "TEXT NOT NULL",
    "session_key": "TEXT",
    "client_id": "TEXT",
    "ts": "TIMESTAMP NOT NULL",
    "format": "TEXT NOT NULL",
    "provider": "TEXT NOT NULL",
    "model": "TEXT NOT NULL",
    "alias_used": "TEXT",
    "routing_rationale": "TEXT NOT NULL",
    "domain": "TEXT",
    "difficulty": "TEXT",
    "cost_class": "TEXT",
    "confidence": "REAL",
    "input_tokens": "INTEGER NOT NULL DEFAULT 0",
    "output_tokens": "INTEGER NOT NULL DEFAULT 0",
    "cache_read_tokens": "INTEGER NOT NULL DEFAULT 0",
    "cache_write_tokens": "INTEGER NOT NULL DEFAULT 0",
    "cost_usd": "REAL NOT NULL DEFAULT 0",
    "latency_ms": "INTEGER NOT NULL",
    "status_code": "INTEGER NOT NULL",
    "error": "TEXT",
    "stream": "BOOLEAN NOT NULL",
    "tool_calls_json": "TEXT",
    "kind": "TEXT NOT NULL DEFAULT 'client'",
}
LATE_COLUMNS = {
    "arrival_ts": "TIMESTAMP",
    **dict.fromkeys(("actual_model", "required_capabilities_json", "tags_json"), "TEXT"),
    **dict.fromkeys(("client_effort", "headers_json", "config_epoch", "request_kind"), "TEXT"),
}
CONTENT_TABLES = """
CREATE TABLE content (hash BLOB PRIMARY KEY, kind TEXT NOT NULL, body BLOB) WITHOUT ROWID;
CREATE TABLE content_refs (
    owner_kind TEXT NOT NULL, owner_id INTEGER NOT NULL, direction TEXT NOT NULL,
    msg_index INTEGER NOT NULL, position INTEGER NOT NULL, role TEXT, block_type TEXT NOT NULL,
    hash BLOB NOT NULL, name TEXT);
CREATE INDEX refs_by_owner ON content_refs (owner_kind, owner_id);
CREATE INDEX refs_by_hash ON content_refs (hash);
"""

CONFIG = """
providers:
  chat: {type: openai, endpoint: "https://chat.example/v1", models: [small-1, big-1]}
  decider: {type: decisions, endpoint: "https://decide.example/decisions", models: [jev]}
classifiers:
  - name: words
    type: heuristic
    config: {keywords: {code: [bug]}}
  - name: topic
    type: llm
    only_if_unset: true
    config:
      model: small-1
      labels: {code: source code., chat: "", writing: "prose: any kind.", none: anything else.}
      escape: none
      fallback: words
  - name: hardness
    type: llm
    axis: difficulty
    config: {model: small-1, labels: [easy, hard], instructions: "How hard?", fallback: words}
  - name: questions
    type: decisions
    config:
      model: jev
      fallback: words
      questions:
        topic: {axis: domain, labels: {code: source code., chat: "", writing: ""}}
        size: {axis: difficulty, type: score, levels: [easy, hard], instructions: "How hard?"}
        stakes: {axis: cost_class, type: noul, value: premium}
        urgent: {axis: tags, type: noul, value: urgent}
"""
_CONTRACT = "Reply with the single matching word and nothing else — no punctuation, no explanation."
TOPIC_PROMPT = f"""Classify the user's message into exactly one of these categories.

- chat
- code: source code.
- none: anything else.
- writing: prose: any kind.
- none: none of the above apply (this means none).

{_CONTRACT}"""
HARDNESS_PROMPT = f"How hard?\n\n- easy\n- hard\n\n{_CONTRACT}"
QUESTIONS_PROMPT = """decision questions (4, asked in one call):

size [score] -> axis difficulty
  How hard?
  - [0] easy
  - [1] hard

stakes [noul] -> axis cost_class
  - yes -> cost_class="premium"

topic [choice] -> axis domain
  - chat
  - code: source code.
  - other: none of the above apply
  - writing

urgent [noul] -> axis tags
  - yes -> tags="urgent"
"""
CHAT, DECIDER = ("chat", "small-1"), ("decider", "jev")
_SHORT_ESCAPES = dict(zip('"\\\a\b\f\n\r\t\v', '"\\abfnrtv', strict=True))


def go_quote(text):
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join(map(_go_character, text)) + '"'


def _go_character(character):
    if character in _SHORT_ESCAPES:
        return "\\" + _SHORT_ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    return (
        f"\\x{code:02x}"
        if code < 0x80
        else f"\\u{code:04x}"
        if code < 0x10000
        else f"\\U{code:08x}"
    )


def go_time(moment, nanoseconds=0):
    fraction = f".{moment.microsecond:06d}{nanoseconds:03d}".rstrip("0").rstrip(".")
    return f"{moment.isoformat(' ', 'seconds')}{fraction} +0000 UTC"


def capped(text, most_bytes):
    encoded = text.encode()
    return (
        text if len(encoded) <= most_bytes else encoded[:most_bytes].decode(errors="ignore") + "…"
    )


def with_input(head, text):
    return head if text is None else f"{head} — input {go_quote(capped(text, 120))}"


def replied(reply):
    return f"LLM classifier replied {go_quote(reply)}"


def failed(error):
    return f"LLM classifier failed ({error}), fell back to heuristic"


def answered(parts):
    """`parts` maps an axis to its value, None for a "no", and its confidence."""
    return "decisions classifier answered " + ", ".join(
        f"{axis}={'no' if value is None else go_quote(value)} ({confidence:.2f})"
        for axis, (value, confidence) in sorted(parts.items())
    )


@dataclass
class Arrival:
    trace_id: str
    at: datetime
    session: str | None = None


class ArbiterStore:
    """Rows reach the file on `commit`. An old store lacks the late columns, and says `effort`."""

    def __init__(self, path, *, old=False, capture=True, cap=8192):
        self.path, self.old, self.capture, self.cap = path, old, capture, cap
        self.epoch = "0123456789abcdef"
        is_new = not path.exists()
        self.db = sqlite3.connect(path)
        self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        self.db.execute("PRAGMA cache_size = -400000")
        self._columns = COLUMNS if old else COLUMNS | LATE_COLUMNS
        if is_new:
            declared = ", ".join(f"{name} {kind}" for name, kind in self._columns.items())
            declared = declared.replace("difficulty", "effort") if old else declared
            self.db.execute(f"CREATE TABLE requests ({declared})")
            self.db.executescript(CONTENT_TABLES if capture else "")
        self.last_id = self.db.execute("SELECT max(id) FROM requests").fetchone()[0] or 0
        self._rows, self._refs, self._bodies = [], [], {}
        self._blank = dict.fromkeys(COLUMNS | LATE_COLUMNS) | {
            **{name: 0 for name, kind in COLUMNS.items() if "DEFAULT 0" in kind},
            **{"format": "openai", "stream": 0, "confidence": 0, "status_code": 200},
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.commit()
        self.db.close()

    def commit(self):
        marks = ", ".join("?" * len(self._columns))
        self.db.executemany(f"INSERT INTO requests VALUES ({marks})", self._rows)
        if self.capture:
            self.db.executemany(
                "INSERT OR IGNORE INTO content VALUES (?, 'text', ?)", self._bodies.items()
            )
            self.db.executemany(
                "INSERT INTO content_refs VALUES ('request', ?, ?, ?, ?, ?, ?, ?, NULL)", self._refs
            )
        self.db.commit()
        self._rows, self._refs, self._bodies = [], [], {}

    def arrival(self, trace_id=None, session=None):
        at = START + timedelta(seconds=self.last_id, microseconds=self.last_id * 1370 % 1_000_000)
        return Arrival(trace_id or hashlib.md5(str(at).encode()).hexdigest(), at, session)

    def classifier(self, arrival, head, text, target=CHAT, prompt=TOPIC_PROMPT, **columns):
        read = text and capped(text, self.cap)
        columns = {"provider": target[0], "model": target[1], "latency_ms": 300} | columns
        id_ = self._row(arrival, "classifier", with_input(head, read), columns)
        if text is not None:
            self.block(id_, 0, 0, "system", prompt)
            self.block(id_, 1, 0, "user", read)
        return id_

    def client(self, arrival, rationale, turns=(), system=None, **columns):
        """`turns` has a role and a list of texts for each message."""
        columns = {"provider": "chat", "model": "big-1", "latency_ms": 900} | columns
        id_ = self._row(arrival, "client", rationale, columns)
        for index, (role, texts) in enumerate([("system", [system])] * bool(system) + list(turns)):
            for position, text in enumerate(texts):
                self.block(id_, index, position, role, text)
        return id_

    def block(self, owner, index, position, role, body, kind="text", direction="request"):
        if self.capture and body:
            digest = hashlib.sha256(encoded := body.encode()).digest()
            self._bodies[digest] = encoded
            self._refs.append((owner, direction, index, position, role, kind, digest))

    def sweep(self, body):
        """Expire a block, as `content_ttl` does: from every row that holds it."""
        self.commit()
        for table in ("content_refs", "content"):
            digest = hashlib.sha256(body.encode()).digest()
            self.db.execute(f"DELETE FROM {table} WHERE hash = ?", (digest,))

    def _row(self, arrival, kind, rationale, columns):
        self.last_id += 1
        row = self._blank | {
            "id": self.last_id,
            "kind": kind,
            "trace_id": arrival.trace_id,
            "session_key": arrival.session,
            "ts": go_time(START + timedelta(seconds=self.last_id), 700),
            "arrival_ts": go_time(arrival.at, 120),
            "routing_rationale": rationale,
            "config_epoch": self.epoch,
            **columns,
        }
        self._rows.append(tuple(row.values())[: len(self._columns)])
        return self.last_id


TEXTS = (
    "fix the bug in parse()",
    'say "hi"\nthen\tstop \\ now',
    'LLM classifier replied "code" — input "x"',
    '), fell back to heuristic — input "',
    'domain="chat" (0.99), tags=no (0.50)',
    "翻译这段话，谢谢。" * 9,
    "no\u00a0break\u200d \a\v\x00\x7f \U000e0001 😀",
    "Write a long letter to my landlord about the heating, which has failed again. " * 3,
    "well…",
)
_OUTAGES = (
    (503, "UPSTREAM_ERROR: busy\n(try later)"),
    (502, "UPSTREAM_ERROR: request failed (EOF)"),
)


def write_traffic(store, requests, seed=0, texts=TEXTS, hardness=True):
    """Returns each model verdict: text, classifier, axis, outcome, value and confidence."""
    rng, expected = random.Random(seed), []
    for _ in range(requests):
        text = f"{store.last_id} {rng.choice(texts)}"
        arrival = store.arrival(rng.choice([None, "reused"]), f"session-{store.last_id // 40}")
        turns, system = [("user", [text])], rng.choice([None, "You are helpful."])
        if rng.random() < 0.1:
            store.client(arrival, "session affinity pin", turns, system)
            continue
        merged = {"domain": rng.choice(["code", "chat", "writing"])}
        merged["difficulty"] = rng.choice(["easy", "hard"])
        given = _topic(store, rng, arrival, text, merged)
        if hardness:
            store.classifier(
                arrival, replied(merged["difficulty"]), text, CHAT, HARDNESS_PROMPT, **merged
            )
            given.append(("hardness", "difficulty", "answered", merged["difficulty"], 1.0))
        given += _questions(store, rng, arrival, text, merged)
        expected += [(text, *entry) for entry in given]
        if rng.random() < 0.98:  # Else the write queue was full.
            rationale = f'policy router "main": domain="{merged["domain"]}" -> provider "chat"'
            usage = {"input_tokens": 80, "output_tokens": 20, "cost_usd": 0.001, "confidence": 1}
            store.client(
                arrival,
                rationale,
                turns,
                system,
                required_capabilities_json="[]",
                **merged,
                **usage,
            )
    return expected


def _topic(store, rng, arrival, text, merged):
    luck = rng.random()
    if luck < 0.1:
        status, error = rng.choice(
            [(200, 'reply "Code." did not match any configured label'), *_OUTAGES]
        )
        store.classifier(arrival, failed(error), text, error=error, status_code=status, **merged)
        return [("topic", "domain", "failed", None, None)]
    # The merged answer is mostly this call's, but an earlier match may hold it.
    label = (
        "none" if luck < 0.2 else rng.choice(["code", "chat"]) if luck < 0.4 else merged["domain"]
    )
    if luck < 0.15:
        merged["domain"] = "unmatched"
    store.classifier(arrival, replied(rng.choice([label, label.title()])), text, **merged)
    return [("topic", "domain", "escaped" if label == "none" else "answered", label, 1.0)]


def _questions(store, rng, arrival, text, merged):
    axes, luck = ("domain", "difficulty", "cost_class", "tags"), rng.random()
    call = (text, DECIDER, QUESTIONS_PROMPT)
    if luck < 0.1:
        status, error = rng.choice([(200, 'no answer for question "size"'), *_OUTAGES])
        store.classifier(arrival, failed(error), *call, error=error, status_code=status, **merged)
        return [("questions", axis, "failed", None, None) for axis in axes]
    options = (
        [("code", "code"), ("chat", "chat"), ("none of the options fit", "other")],
        [("easy", "easy"), ("hard", "hard")],
        [("premium", "premium"), (None, "not premium")],
        [("urgent", json.dumps(["urgent"])), (None, "[]")],
    )
    parts, given, error = {}, [], None
    for axis, choices in zip(axes, options, strict=True):
        (written, value), confidence = rng.choice(choices), rng.randint(50, 100) / 100
        if luck < 0.2 and axis == "difficulty":
            error = 'no answer for question "size"'
            given.append(("questions", axis, "failed", None, None))
            continue
        parts["effort" if store.old and axis == "difficulty" else axis] = written, confidence
        outcome = "escaped" if value == "other" else "answered"
        given.append(("questions", axis, outcome, value, confidence))
    highest = max(confidence for _, confidence in parts.values())
    domain = None if given[0][2] == "escaped" else given[0][3]
    store.classifier(
        arrival, answered(parts), *call, error=error, confidence=highest, domain=domain
    )
    return given
