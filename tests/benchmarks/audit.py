"""How the audit's time grows, on long prompts and on text made to slow it down.

Run from the project's root: python tests/benchmarks/audit.py
"""

import json
import random
import tempfile
import time
from pathlib import Path

from routelab import Workbench

ROOT = Path(__file__).parents[2]
RNG = random.Random(0)
WORDS = ["".join(RNG.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(20_000)]


def prose(sentences):
    return "\n".join(" ".join(RNG.choices(WORDS, k=10)) + "." for _ in range(sentences))


MEMORY, PREAMBLE = f"<memory>{prose(30)}</memory>\n", prose(15) + "\n"
HOSTILE = {
    "tags never closed": lambda size: "<ab " * (size // 4) + "</cd>",
    "all tags different": lambda size: "".join(f"<t{n}>x</t{n}>" for n in range(size // 16)),
    "tags nested": lambda size: (
        "".join(f"<t{n}>" for n in range(size // 16))
        + "".join(f"</t{n}>" for n in reversed(range(size // 16)))
    ),
    "one endless sentence": lambda size: "a." * (size // 2),
    "tiny sentences": lambda size: "a. " * (size // 3),
    "blank lines": lambda size: MEMORY + " \n" * (size // 2),
}


def audit_seconds(texts):
    with (
        tempfile.TemporaryDirectory() as folder,
        Workbench(Path(folder, "s.db"), progress=False) as lab,
    ):
        rows = ({"text": it, "classifier": "domain-llm", "verdict": "code"} for it in texts)
        (path := Path(folder, "rows.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        lab.import_(path)
        started = time.process_time()
        lab.audit(ROOT / "data/sample/router.yaml")
        return time.process_time() - started


def report(name, small, large):
    first, second = audit_seconds(small), audit_seconds(large)
    print(f"{name:<34}{first:6.1f} s{second:6.1f} s  x{second / first:.1f}", flush=True)


if __name__ == "__main__":
    audit_seconds([MEMORY + prose(1) for _ in range(9)])  # Imports.
    print("CPU time, then with four times the text")
    long = [MEMORY * (n % 2) + PREAMBLE * (n % 3 == 0) + prose(35) for n in range(20_000)]
    report(f"5,000 prompts of {sum(map(len, long)) // len(long):,} characters", long[:5000], long)
    for name, make in HOSTILE.items():
        report(
            name, *([f"{make(size)}\n{prose(1)}" for _ in range(10)] for size in (50_000, 200_000))
        )
