"""`tune rubric` on the sample's domain axis from bare label names, with a small open model.

RECORD_VENV/bin/python tests/benchmarks/rubric_run.py serve 8613    # See data/sample/record.
python -m tests.benchmarks.rubric_run run 8613 STORE [ROWS [ROUNDS]]

The one model is both classifier and writer. STORE keeps the replies, so a run can be resumed.
"""

import functools
import sys
import time
from http.server import HTTPServer
from pathlib import Path

SAMPLE = Path(__file__).parents[2] / "data/sample"
MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONFIG = """\
providers:
  local: {{type: openai, endpoint: "http://127.0.0.1:{port}/v1", models: [{model}], timeout: 300s}}
classifiers:
  - name: domain-llm
    type: llm
    config:
      model: {model}
      labels: [code, reasoning, writing, knowledge, chat, none]
      escape: none
      max_input_chars: 400
      timeout: 300s
"""


def serve(port, name=MODEL):
    import torch

    sys.path.insert(0, str(SAMPLE / "record"))
    from serve import Chat, Handler

    class Writing(Chat):
        """The sample's server, but a prompt that lists no labels gets a line of greedy free text."""

        def answer(self, request):
            if "\n- " in request["messages"][0]["content"]:
                return super().answer(request)
            prompt = torch.tensor([self.tokens(request["messages"], add_generation_prompt=True)])
            most = request.get("max_tokens") or request["max_completion_tokens"]
            written = self.model.generate(
                prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=most, do_sample=False
            )[0, prompt.shape[1] :]
            text = self.tokenizer.decode(written, skip_special_tokens=True)
            print(f"CPU {time.process_time():.0f} s, wrote: {text!r}", flush=True)
            return {
                "model": self.name,
                "choices": [{"index": 0, "message": {"role": "assistant", "content": text}}],
                "usage": {"prompt_tokens": prompt.shape[1], "completion_tokens": len(written)},
            }

    Writing.name = name
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    HTTPServer(("127.0.0.1", int(port)), functools.partial(Handler, Writing())).serve_forever()


def run(port, store, rows=60, rounds=3):
    from routelab import Workbench

    config = Path(store).with_suffix(".yaml")
    config.write_text(CONFIG.format(port=port, model=MODEL))
    with Workbench(store) as lab:
        lab.import_(SAMPLE / "prompts.jsonl")
        size = {"max_rows": int(rows), "rounds": int(rounds), "concurrency": 1}
        result = lab.tune_rubric(config, "domain-llm", writer=MODEL, **size)
    print(result, result.test, result.best.descriptions, sep="\n\n")


if __name__ == "__main__":
    {"serve": serve, "run": run}[sys.argv[1]](*sys.argv[2:])
