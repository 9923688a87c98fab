import io
import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

from routelab.lab.compare.slices import SLICES
from routelab.lab.results.figures import brief
from tests.analysis.verdict_rows import rows_of, store_rows
from tests.support import cli

HOSTILE = [
    "$x^{ $y",
    "<script>alert(1)</script>",
    "_hidden",
    "コード生成",
    "\x1b[31m[red]",
    "long " * 30,
]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def figures(lab):
    compared, calibrated = lab.compare(), lab.calibration()
    for plot in (
        compared.plot,
        compared.plot_differences,
        compared.plot_confusion,
        lambda: compared.plot_slices("label"),
        calibrated.plot,
        calibrated.plot_risk_coverage,
        calibrated.plot_recalibration,
    ):
        yield (ax := plot())
        plt.close(ax.figure)


def sure(name, confidence=0.9):
    return {"verdict": name, "confidence": confidence}


@pytest.mark.parametrize(
    "rows",
    [
        [],
        rows_of(["x"]),
        rows_of([None, None], a=[sure("x"), sure("y")], b="xx"),
        rows_of(["x"], a=[sure("x")]),
        rows_of(["x", "y"], a=[sure("x", 0), None], b=[None, {"outcome": "failed"}]),
    ],
    ids=["empty", "no verdicts", "no labels", "one label", "nothing shared"],
)
@pytest.mark.slow
def test_thin_stores_give_every_view(lab, rows):
    with lab.store.write_or_create():
        pass
    if rows:
        store_rows(lab, rows)
    compared = lab.compare()
    for result in (compared, lab.calibration(), lab.overview()):
        assert "nan" not in f"{result!r} {result._repr_html_()}".lower()
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["conclusion"].endswith(".")
    labelled = int(compared.frame["n"].sum()) if len(compared.frame) else 0
    assert all(compared.slices(by)["n"].sum() == labelled for by in SLICES)
    assert compared.per_label.empty == (not labelled)
    assert len(compared.disagreements) <= 1
    assert all(any(it.get_text() for it in ax.findobj(Text)) for ax in figures(lab))


@pytest.mark.slow
def test_hostile_names_stay_text(lab):
    rng = np.random.default_rng(0)
    answers = {
        name: [sure(it, rng.random()) for it in rng.choice(HOSTILE, 30)] for name in HOSTILE[:4]
    }
    store_rows(lab, rows_of(HOSTILE * 5, **answers))
    for result in (lab.compare(by="label"), lab.calibration(), lab.overview()):
        pages = result._repr_html_() + result.conclusion()._repr_mimebundle_()["text/html"]
        assert "<script" not in pages
        assert "&lt;script&gt;" in pages
        assert "\x1b" not in repr(result)
    printed = cli("compare", "--by", "label", "--store", lab.store.path).out
    assert "\x1b" not in printed
    assert "[red]" in printed
    for ax in figures(lab):
        ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
        if legend := ax.get_legend():
            assert any("_hidden" in it.get_text() for it in legend.get_texts())


def test_151_labels_leave_a_figure_that_can_be_read(lab):
    labels = [f"intent_{it}" for it in range(151)] * 2
    store_rows(lab, rows_of(labels, a=labels[:200] + labels[:102]))
    result = lab.compare()
    assert result.confusion().shape == (151, 151)
    assert len(result.plot_confusion().get_yticklabels()) == 15
    assert len(result.plot_slices("label").get_xticklabels()) == 15
    plt.close("all")


def test_long_names_keep_the_end_that_tells_them_apart():
    first, second = (brief(f"openrouter/anthropic/a-very-long-name-v{it}") for it in (1, 2))
    assert first != second
    assert len(first) <= 28
