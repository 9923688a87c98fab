"""Open models on loopback, for `rubric_run`. It needs the environment of data/sample/record.

python tests/benchmarks/rubric_models.py chat HuggingFaceTB/SmolLM2-360M-Instruct
python tests/benchmarks/rubric_models.py flan google/flan-t5-base
python tests/benchmarks/rubric_models.py decisions sentence-transformers/all-MiniLM-L12-v2

It prints its port. A GET gives the CPU seconds that it has used since it loaded the model.
"""

import functools
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer

sys.path.append(str(Path(__file__).parents[2] / "data/sample/record"))
import serve


class Constrained:
    """Replies with the listed label whose first token is likeliest, after one forward pass."""

    path = "/v1/chat/completions"

    def answer(self, request):
        system, user = (message["content"] for message in request["messages"])
        labels = re.findall(r"^- (\w+)(?::|$)", system, re.MULTILINE)
        starts = [self.tokenizer.encode(f" {name}", add_special_tokens=False)[0] for name in labels]
        if len(set(starts)) < len(labels):
            raise ValueError("the labels must differ in their first token")
        scores, read = self.scores(system, user)
        message = {"role": "assistant", "content": labels[scores[starts].argmax()]}
        usage = {"prompt_tokens": read, "completion_tokens": 1}
        return {"model": self.name, "choices": [{"index": 0, "message": message}], "usage": usage}


class Chat(Constrained, serve.Chat):
    """Continues the system prompt, "Message: TEXT" and "Category:", with no chat template."""

    def __init__(self, name):
        self.name = name
        super().__init__()
        # A round takes turns among its candidates, so keep the keys and values of them all.
        self.read_rubric = functools.lru_cache(10)(self.read_rubric.__wrapped__)

    def scores(self, system, user):
        rubric = f"{system}\n\nMessage:"
        message = self.tokens(f" {' '.join(user.split())}\nCategory:")
        return self.next_logprobs(rubric, message), len(self.tokens(rubric)) + len(message)


class Flan(Constrained):
    """An encoder-decoder model, which reads the whole rubric again with each message."""

    def __init__(self, name):
        self.name, self.tokenizer = name, AutoTokenizer.from_pretrained(name)
        serve.PackedLinear.weight = None  # T5 looks for it, to learn its type.
        self.model = serve.load(AutoModelForSeq2SeqLM, name)
        self.worker = ThreadPoolExecutor(1)  # Each thread would compile its own kernels.

    def scores(self, system, user):
        prompt = self.tokenizer(f"{system}\n\nMessage: {user}", return_tensors="pt").input_ids
        given = {"decoder_input_ids": torch.tensor([[0]]), "use_cache": False}
        output = self.worker.submit(self.model, prompt, **given).result()
        return output.logits[0, 0], prompt.shape[1]


class Decisions:
    """Chooses the option whose name and description have the embedding nearest to the text's."""

    path = "/v1/systemone"

    def __init__(self, name):
        self.name, self.tokenizer = name, AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name).eval().requires_grad_(False)
        self.embed = functools.cache(self.embed)

    def embed(self, text):
        tokens = self.tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        vector = self.model(**tokens).last_hidden_state[0].mean(0)
        return vector / vector.norm(), tokens["input_ids"].shape[1]

    def answer(self, request):
        state, read = self.embed(request["state"])
        answers = {}
        for key, question in request["questions"].items():
            nearness = {}
            for name, description in question["criteria"].items():
                option, size = self.embed(f"{name.replace('_', ' ')}: {description}".strip(": "))
                nearness[name], read = float(option @ state), read + size
            answers[key] = {"type": "choice", "choice": max(nearness, key=nearness.get)}
        usage = {"input_tokens": read, "output_tokens": 0}
        return {"model": self.name, "answers": answers, "usage": usage}


def main(kind, name):
    torch.set_num_threads(1)
    model = {"chat": Chat, "flan": Flan, "decisions": Decisions}[kind](name)
    loaded_at = time.process_time()

    class Handler(serve.Handler):
        def do_GET(self):
            self.reply(200, {"cpu_seconds": time.process_time() - loaded_at})

    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, model))
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
