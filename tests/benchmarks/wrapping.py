"""Do Dolly's test prompts get the same verdicts in each client's wrapping as they do bare?

The `llm` is a stand-in whose answer is a hash of the text that it is sent, so that any change to
that text would change about half of its verdicts.
"""

import os
import tempfile
import zlib
from pathlib import Path

import pandas as pd

from routelab import Router, Workbench
from tests.classifiers.fakes import Provider, config_of, keywords, llm, local, text_of
from tests.core.clients import CLIENTS, user
from tests.support import write_config

DOLLY = Path(os.environ.get("ROUTELAB_SHARED", "../shared")) / "data/dolly-15k"
WORDS = {"code": ["function", "list", "write"], "chat": ["prove", "what is", "who"]}


def answer(body):
    return ("code", "chat")[zlib.crc32(text_of(body).encode()) % 2]


def verdicts(router, prompts, client):
    answers = (router.classify({"messages": client(prompt)}).verdicts for prompt in prompts)
    return pd.DataFrame(
        {one.classifier: (one.outcome, one.value) for one in all_} for all_ in answers
    )


def main(folder):
    pd.read_csv(DOLLY / "train.csv.gz").head(1500).to_csv(folder / "train.csv", index=False)
    with Workbench(folder / "store.db", progress=False) as lab:
        lab.import_(folder / "train.csv")
        lab.train(folder / "model", encoder=None)
    prompts = pd.read_csv(DOLLY / "test.csv.gz")["text"].tolist()
    config = config_of(keywords(keywords=WORDS), llm(), local())
    router = Router.from_config(write_config(folder, config), transport=Provider(answer))
    bare = verdicts(router, prompts, lambda prompt: [user(prompt)])
    print(f"{len(prompts):,} prompts. The share with the bare prompt's verdict:")
    for client in CLIENTS:
        same = (verdicts(router, prompts, client) == bare).mean()
        print(client.__name__, same.round(4).to_dict(), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
