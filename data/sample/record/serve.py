"""Serve the sample's small open models on loopback, on one CPU thread.

python serve.py chat 8611        # POST /v1/chat/completions
python serve.py decisions 8612   # POST /v1/systemone
"""

import argparse
import functools
import json
import re
import threading
import time
import uuid
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer


class PackedLinear(torch.nn.Module):
    """A bfloat16 linear layer whose weights are put in oneDNN's layout once, not on each call."""

    def __init__(self, layer):
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 64)
        self.bias = layer.bias

    def forward(self, x):
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def load(kind, name):
    model = kind.from_pretrained(name, dtype=torch.bfloat16).eval().requires_grad_(False)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        for parent in list(model.base_model.modules()):
            for attribute, child in list(parent.named_children()):
                if isinstance(child, torch.nn.Linear):
                    setattr(parent, attribute, PackedLinear(child))
    return model


class Chat:
    """Greedy decoding, constrained to the labels that the system prompt lists as `- label: ...`.

    A model this small continues a list of examples far better than it follows instructions, so no
    chat template is used. The system prompt's examples, such as "Message: hi\\nCategory: chat", are
    moved to its end, and the user's message follows as one more.

    The labels must differ in their first token, so one forward pass decides the reply. The
    logprobs are those of these first tokens, over the whole vocabulary, before the constraint.
    """

    name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    path = "/v1/chat/completions"

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(self.name)
        self.model = load(AutoModelForCausalLM, self.name)
        self.waiting = {}
        self.queue_lock, self.model_lock = threading.Lock(), threading.Lock()
        self.read_rubric = functools.lru_cache(4)(self.read_rubric)

    def tokens(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def read_rubric(self, rubric):
        read = self.model(torch.tensor([self.tokens(rubric)]), use_cache=True, logits_to_keep=1)
        return read.past_key_values

    def next_logprobs(self, rubric, message):
        """Wait for the model, then answer every message that waits with the same rubric."""
        result = Future()
        with self.queue_lock:
            self.waiting.setdefault(rubric, []).append((message, result))
        with self.model_lock:
            if not result.done():
                with self.queue_lock:
                    messages, results = zip(*self.waiting.pop(rubric), strict=True)
                for waiting, row in zip(results, self.forward(rubric, messages), strict=True):
                    waiting.set_result(row)
        return result.result()

    def forward(self, rubric, messages):
        """One pass over the messages, end to end. Each sees only the rubric and itself."""
        cache = self.read_rubric(rubric)
        known = cache.get_seq_length()
        lengths = torch.tensor([len(message) for message in messages])
        own = torch.block_diag(*(torch.ones(length, length).tril() for length in lengths))
        visible = torch.cat([torch.ones(len(own), known), own], dim=1).bool()
        logits = self.model(
            torch.tensor([[token for message in messages for token in message]]),
            attention_mask=visible[None, None],
            position_ids=visible.sum(1)[None] - 1,
            cache=cache,
            logits_to_keep=lengths.cumsum(0) - 1,
        ).logits
        cache.crop(-len(own))
        return logits[0].float().log_softmax(1)

    def answer(self, request):
        system, user = (message["content"] for message in request["messages"])
        labels = {
            label: self.tokens(f" {label}")
            for label in re.findall(r"^- (\w+)(?::|$)", system, re.MULTILINE)
        }
        by_start = {tokens[0]: label for label, tokens in labels.items()}
        if not labels or len(by_start) < len(labels):
            raise ValueError("the system prompt must list labels that differ in their first token")
        paragraphs = sorted(system.split("\n\n"), key=lambda text: text.startswith("Message:"))
        example = re.fullmatch(r"Message:.*\n(\w+): \w+", paragraphs[-1], re.DOTALL)
        rubric = "\n\n".join([*paragraphs, "Message:"])
        message = self.tokens(f" {' '.join(user.split())}\n{example[1] if example else 'Label'}:")
        logprobs = self.next_logprobs(rubric, message)
        ranked = sorted(by_start, key=lambda token: -logprobs[token])
        top = [
            {"token": self.tokenizer.decode(token), "logprob": logprobs[token].item()}
            for token in ranked
        ]
        label = by_start[ranked[0]]
        read, written = len(self.tokens(rubric)) + len(message), len(labels[label])
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": label},
            "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
            "finish_reason": "stop",
        }
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self.name,
            "choices": [choice],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }


class Encoder:
    """Sentence embeddings, centred on the examples and scaled so that encoders weigh the same."""

    def __init__(self, name, prefix, examples):
        self.tokenizer, self.model = AutoTokenizer.from_pretrained(name), load(AutoModel, name)
        self.prefix = prefix
        self.embed = functools.cache(self.embed)
        vectors = torch.stack([self.embed(text) for text in examples])
        self.centre = vectors.mean(0)
        self.scale = (vectors - self.centre).norm(dim=1).mean()

    def embed(self, text):
        tokens = self.tokenizer(self.prefix + text, truncation=True, return_tensors="pt")
        vector = self.model(**tokens).last_hidden_state[0].double().mean(0)
        return vector / vector.norm()

    def features(self, text):
        return (self.embed(text) - self.centre) / self.scale


class Decisions:
    """Two decision models: ridge regression on open sentence encoders, fitted to examples.jsonl.

    They know the questions `domain` and `difficulty`, and read no descriptions or instructions.
    A question's probabilities are a softmax of its options' predictions.
    """

    name = "three-encoders and one-encoder"
    path = "/v1/systemone"
    levels = ("easy", "medium", "hard")
    sharpness = 8

    def __init__(self):
        lines = Path(__file__).with_name("examples.jsonl").read_bytes().splitlines()
        self.examples = [json.loads(line) for line in lines]
        texts = [example["text"] for example in self.examples]
        encoders = [
            Encoder("intfloat/e5-small-v2", "query: ", texts),
            Encoder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "", texts),
            Encoder("sentence-transformers/all-mpnet-base-v2", "", texts),
        ]
        self.models = {"three-encoders": encoders, "one-encoder": encoders[:1]}
        self.solvers = {}
        for model in self.models:
            known = torch.stack([self.features(model, text) for text in texts])
            self.solvers[model] = torch.linalg.solve(known @ known.T + torch.eye(len(texts)), known)

    def features(self, model, text):
        encoders = self.models[model]
        return torch.cat([encoder.features(text) for encoder in encoders]) / len(encoders) ** 0.5

    def probabilities(self, weights, question, labels):
        targets = torch.tensor(
            [[example[question] == label for label in labels] for example in self.examples]
        ).double()
        predicted = weights @ (targets - targets.mean(0)) + targets.mean(0)
        return (self.sharpness * predicted).softmax(0).tolist()

    def answer(self, request):
        model, state = request["model"], request["state"]
        weights, answers = self.solvers[model] @ self.features(model, state), {}
        for name, question in request["questions"].items():
            options, is_choice = options_of(question), question["type"] == "choice"
            found = self.probabilities(weights, name, options if is_choice else self.levels)
            chances = dict(zip(options, found, strict=True))
            answer = as_choice(chances) if is_choice else as_score(chances, options)
            answers[name] = answer | {"probabilities": chances}
        read = self.models[model][0].tokenizer.tokenize(state + json.dumps(request["questions"]))
        usage = {"input_tokens": len(read), "output_tokens": 0}
        return {"model": model, "usage": usage, "answers": answers}


def options_of(question):
    if question["type"] not in ("choice", "score") or len(question["criteria"]) < 2:
        raise ValueError("only choice and score questions with two or more options are served")
    if question["type"] == "choice":
        return {name: text or name for name, text in question["criteria"].items()}
    return {str(level): text for level, text in enumerate(question["criteria"])}


def as_choice(chances):
    """The confidence is 0 for a uniform distribution and 1 for a certain one."""
    best, uniform = max(chances, key=chances.get), 1 / len(chances)
    confidence = (chances[best] - uniform) / (1 - uniform)
    return {"type": "choice", "choice": best, "confidence": confidence}


def as_score(chances, legend):
    """The confidence falls with the expected distance from the likeliest level."""
    levels = list(chances.values())
    best, count = levels.index(max(levels)), len(levels)
    distance = sum(p * abs(level - best) for level, p in enumerate(levels))
    uniform = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return {
        "type": "score",
        "score": sum(level * p for level, p in enumerate(levels)),
        "confidence": max(0.0, 1 - distance / uniform),
        "legend": legend,
    }


class Handler(BaseHTTPRequestHandler):
    def __init__(self, service, *args):
        self.service = service
        super().__init__(*args)

    def do_GET(self):
        self.reply(200, {"model": self.service.name})

    def do_POST(self):
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == self.service.path:
                self.reply(200, self.service.answer(request))
            else:
                self.reply(404, {"error": {"message": f"only {self.service.path} is served"}})
        except (KeyError, TypeError, ValueError) as error:
            self.reply(400, {"error": {"message": repr(error)}})

    def reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, *_):
        pass


def main():
    services = {"chat": Chat, "decisions": Decisions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("service", choices=services)
    parser.add_argument("port", type=int)
    args = parser.parse_args()
    torch.set_num_threads(1)
    handler = functools.partial(Handler, services[args.service]())
    ThreadingHTTPServer(("127.0.0.1", args.port), handler).serve_forever()


if __name__ == "__main__":
    main()
