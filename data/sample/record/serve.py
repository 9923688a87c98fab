"""Serve one small open model on loopback, on one CPU thread, one request at a time.

python serve.py chat 8611        # POST /v1/chat/completions
python serve.py decisions 8612   # POST /v1/systemone
"""

import argparse
import copy
import functools
import json
import re
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer


class PackedLinear(torch.nn.Module):
    """A bfloat16 linear layer whose weights are put in oneDNN's layout once, not on each call."""

    def __init__(self, layer):
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 64)
        self.bias = layer.bias

    def forward(self, x):
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def to_int8(matrix):
    """Eight-bit values, and the scale of each row."""
    scale = matrix.abs().amax(-1, keepdim=True).float().clamp_min(1e-8) / 127
    return (matrix / scale).round_().to(torch.int8), scale


class Int8Linear(torch.nn.Module):
    """An eight-bit linear layer, with one scale for each output and one for each token."""

    def __init__(self, layer):
        super().__init__()
        weight, scale = to_int8(layer.weight.detach())
        packed = torch.ops.onednn.qlinear_prepack(weight, [64, layer.in_features])
        self.weights = (packed, scale.flatten(), torch.zeros(len(scale), dtype=torch.long))
        self.bias = layer.bias

    def forward(self, x):
        values, scale = to_int8(x)
        unsigned = values.view(torch.uint8) ^ 128  # The fast kernel takes no signed input.
        y = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *self.weights, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scale)
        return (y if self.bias is None else y.add_(self.bias)).to(x.dtype)


def load(kind, name, replacement):
    model = kind.from_pretrained(name, dtype=torch.bfloat16).eval()
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        for parent in list(model.base_model.modules()):
            for attribute, child in list(parent.named_children()):
                if isinstance(child, torch.nn.Linear):
                    setattr(parent, attribute, replacement(child))
    return model


class Chat:
    """Greedy decoding, constrained to the labels that the system prompt lists as `- label: ...`.

    The labels must differ in their first token, so one forward pass decides the reply. The
    logprobs are those of these first tokens, over the whole vocabulary, before the constraint.
    """

    name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    path = "/v1/chat/completions"

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(self.name)
        self.model = load(AutoModelForCausalLM, self.name, PackedLinear)
        self.caches = {}

    def tokens(self, messages, **options):
        text = self.tokenizer.apply_chat_template(messages, tokenize=False, **options)
        return self.tokenizer.encode(text, add_special_tokens=False)

    def next_logprobs(self, system, user):
        prefix = tuple(self.tokens([system]))
        if prefix not in self.caches:
            read = self.model(torch.tensor([prefix]), use_cache=True, logits_to_keep=1)
            self.caches[prefix] = read.past_key_values
        prompt = self.tokens([system, user], add_generation_prompt=True)
        logits = self.model(
            torch.tensor([prompt[len(prefix) :]]),
            cache=copy.deepcopy(self.caches[prefix]),
            logits_to_keep=1,
        ).logits
        return logits[0, -1].float().log_softmax(0), len(prompt)

    def answer(self, request):
        system, user = request["messages"]
        labels = {
            label: self.tokenizer.encode(label, add_special_tokens=False)
            for label in re.findall(r"^- (\w+)(?::|$)", system["content"], re.MULTILINE)
        }
        by_start = {tokens[0]: label for label, tokens in labels.items()}
        if not labels or len(by_start) < len(labels):
            raise ValueError("the system prompt must list labels that differ in their first token")
        logprobs, read = self.next_logprobs(system, user)
        ranked = sorted(by_start, key=lambda token: -logprobs[token])
        top = [
            {"token": self.tokenizer.decode(token), "logprob": logprobs[token].item()}
            for token in ranked
        ]
        label = by_start[ranked[0]]
        written = len(labels[label])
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


class Decisions:
    """Zero-shot classification: each option's description is a hypothesis about the state.

    A question's probabilities are the softmax of its options' entailment logits. Instructions
    are not read.
    """

    name = "facebook/bart-large-mnli"
    path = "/v1/systemone"

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(self.name)
        self.model = load(AutoModelForSequenceClassification, self.name, Int8Linear)

    def answer(self, request):
        questions = request["questions"]
        options = {name: options_of(question) for name, question in questions.items()}
        hypotheses = [text for described in options.values() for text in described.values()]
        pairs = self.tokenizer(
            [request["state"]] * len(hypotheses),
            hypotheses,
            padding=True,
            truncation="only_first",
            # Else a literal "</s>" in the state would be read as the end of the premise.
            split_special_tokens=True,
            return_tensors="pt",
        )
        logits = self.model(**pairs, use_cache=False).logits
        entailed = logits[:, self.model.config.label2id["entailment"]].double()
        parts = entailed.split([len(described) for described in options.values()])
        answers = {}
        for (name, described), part in zip(options.items(), parts, strict=True):
            chances = dict(zip(described, part.softmax(0).tolist(), strict=True))
            is_choice = questions[name]["type"] == "choice"
            answer = as_choice(chances) if is_choice else as_score(chances, described)
            answers[name] = answer | {"probabilities": chances}
        usage = {"input_tokens": int(pairs["attention_mask"].sum()), "output_tokens": 0}
        return {"model": self.name, "usage": usage, "answers": answers}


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
    torch.set_grad_enabled(False)
    handler = functools.partial(Handler, services[args.service]())
    HTTPServer(("127.0.0.1", args.port), handler).serve_forever()


if __name__ == "__main__":
    main()
