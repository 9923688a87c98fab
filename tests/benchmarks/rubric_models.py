"""Open models on loopback, for `rubric_run`. It needs the environment of data/sample/record.

python tests/benchmarks/rubric_models.py chat HuggingFaceTB/SmolLM2-1.7B-Instruct
python tests/benchmarks/rubric_models.py decisions sentence-transformers/all-MiniLM-L12-v2

It prints its port. A GET gives the CPU seconds that it has used since it loaded the model.
"""

import functools
import json
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer


class PackedLinear(torch.nn.Module):
    """A bfloat16 linear layer whose weights are put in oneDNN's layout once, not on each call."""

    def __init__(self, layer):
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 32)
        self.bias = layer.bias

    def forward(self, x):
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class Chat:
    """Greedy decoding, constrained to the labels that the system prompt lists as `- label`.

    The labels must differ in their first token, so one forward pass decides the reply.
    """

    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).eval()
        for parent in list(self.model.base_model.modules()):
            for attribute, child in list(parent.named_children()):
                if isinstance(child, torch.nn.Linear):
                    setattr(parent, attribute, PackedLinear(child))

    def tokens(self, messages, **options):
        text = self.tokenizer.apply_chat_template(messages, tokenize=False, **options)
        return self.tokenizer.encode(text, add_special_tokens=False)

    @functools.lru_cache(maxsize=12)  # noqa: B019
    def read_rubric(self, system):
        """Return the keys and values of the system prompt, and its length in tokens."""
        prefix = self.tokens([{"role": "system", "content": system}])
        return self.model.base_model(torch.tensor([prefix])).past_key_values, len(prefix)

    def answer(self, request):
        system = request["messages"][0]["content"]
        labels = re.findall(r"^- (\w+)(?::|$)", system, re.MULTILINE)
        starts = [self.tokenizer.encode(label, add_special_tokens=False)[0] for label in labels]
        assert len(set(starts)) == len(labels) > 1, "the labels must differ in their first token"
        cache, known = self.read_rubric(system)
        prompt = self.tokens(request["messages"], add_generation_prompt=True)
        state = self.model.base_model(torch.tensor([prompt[known:]]), cache=cache)
        cache.crop(known - len(prompt))
        logits = self.model.lm_head.weight[starts].float() @ state.last_hidden_state[0, -1].float()
        message = {"role": "assistant", "content": labels[logits.argmax()]}
        return {
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": 1},
        }


class Decisions:
    """Chooses the option whose name and description have the embedding nearest to the text's."""

    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name).eval()

    @functools.cache  # noqa: B019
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
        return {"answers": answers, "usage": {"input_tokens": read, "output_tokens": 0}}


def serve(kind, name):
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model = {"chat": Chat, "decisions": Decisions}[kind](name)
    loaded_at = time.process_time()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"cpu_seconds": time.process_time() - loaded_at})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.reply({"model": name} | model.answer(request))

        def reply(self, document):
            body = json.dumps(document).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
