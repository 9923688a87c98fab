"""The rubric notebook's paid paths, in a real kernel and against a provider on loopback."""

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from routelab.core.locations import shipped
from routelab.lab.results.result import CONCLUSION_TYPE
from tests.classifiers.fakes import completion, config_of, text_of
from tests.gateway.refusals import refusal
from tests.runs.upstream import Upstream
from tests.support import write_config, write_rows
from tests.tuning.patching import apply
from tests.tuning.test_rubric_search import LLM, by_typical_words, labelled, options_of


class Model(Upstream):
    """The model "m" knows only what its rubric says, and "spare" writes descriptions."""

    def reply_to(self, request):
        if refused := refusal("openai", request):
            return 400, {}, refused
        if request["model"] == "spare":
            return 200, {}, completion("Anything on this subject.")
        label = by_typical_words(options_of(request), text_of(request).split()[0])
        return 200, {}, completion(label)


@pytest.mark.slow
def test_every_paid_path_runs_within_its_cap_and_pays_once(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "labels.jsonl", labelled()))
    (path,) = shipped("notebooks").glob("*-rubrics.ipynb")
    notebook = nbformat.read(path, 4)
    parameters, *work = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    everything = (
        "search = examples = sensitivity = True; writer = 'spare'; "
        "variants = {'mine': {'labels': {'travel': 'A hotel.'}}}"
    )
    with Model() as model:
        settings = config_of(LLM, root=model.root, prices=(1, 1))
        settings["model_catalog"].append(settings["model_catalog"][0] | {"model": "spare"})
        config = write_config(tmp_path, settings)
        lab.run(config, "it", limit=20)
        paid_before = len(model.answered)
        mine = f"store, config = {str(lab.store.location)!r}, {str(config)!r}"
        mine += "; classifier, max_rows = 'it', 20"
        runs = ["", f"{everything}; max_cost = 0.002", everything, everything]
        cells = [cell for run in runs for cell in (parameters, mine, run, *work)]
        notebook.cells = [new_code_cell(cell) for cell in cells]
        resources = {"metadata": {"path": str(tmp_path)}}
        NotebookClient(notebook, kernel_name="python3", timeout=600, resources=resources).execute()

    outputs = [output for cell in notebook.cells for output in cell.outputs]
    shown = [output.get("data", {}).get(CONCLUSION_TYPE, {}) for output in outputs]
    capped, whole, again = [summary for summary in shown if "calls" in summary]
    printed = "".join(output.get("text", "") for output in outputs)
    assert printed.index("No call was made") < printed.index("your users' own text")
    assert printed.count("calls to make") == 3
    assert capped["stopped"] and capped["test"] is None
    assert 0 < capped["calls"] * 52e-6 <= 0.002
    tried = {row["variant"] for row in whole["variants"]}
    assert {"mine", "round 1: typical words", "round 1: examples", "round 1: rewrite"} <= tried
    assert whole["test"]["difference_low"] > 0 and len(whole["sensitivity"]) == 2
    assert (again["calls"], again["test"]) == (0, whole["test"])
    assert len(model.answered) - paid_before == capped["calls"] + whole["calls"]
    assert apply(whole["change"], config).count("Typical words") >= 1
