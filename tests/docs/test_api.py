"""The public API is documented and typed, its examples run, and its reference is current."""

import doctest
import inspect
import shutil
import subprocess
import sys
import typing

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import routelab
from tests.docs import reference

PUBLIC = reference.public()
WITH_EXAMPLES = [name for name, member in PUBLIC.items() if ">>>" in (member.__doc__ or "")]


@pytest.fixture(scope="module")
def sample_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    routelab.Workbench.sample(folder / "routelab.db").close()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, sample_store, tmp_path, monkeypatch):
    shutil.copytree(sample_store, tmp_path / "data")
    shutil.copy(routelab.shipped("data/sample/router.yaml"), tmp_path)
    monkeypatch.chdir(tmp_path)
    failures = []
    with routelab.Workbench(progress=False) as lab:
        names = {"lab": lab, "routelab": routelab, "pd": pd}
        test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
        for example in test.examples:
            example.want = example.want or "..."  # An example that shows no output may print any.
        runner = doctest.DocTestRunner(
            verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        runner.run(test, out=failures.append)
    plt.close("all")
    assert not failures, failures[0]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_each_parameter(name):
    sections = reference.sections(PUBLIC[name])
    assert sections[""]
    entries = reference.entries(sections.get("Parameters", ""))
    documented = sorted(one for names, _, _ in entries for one in names)
    if (taken := reference.parameters(PUBLIC[name])) is not None:
        assert documented == sorted(parameter.name for parameter in taken)


def test_each_workbench_method_and_result_has_an_example():
    needed = {
        name
        for name, member in PUBLIC.items()
        if name.startswith("Workbench")
        or (inspect.isclass(member) and issubclass(member, routelab.Result))
    }
    assert needed - set(WITH_EXAMPLES) == set()


# The annotations that `Examples` has from pandas do not resolve.
@pytest.mark.parametrize("name", [name for name in PUBLIC if name != "Examples"])
def test_type_hints_resolve_to_exported_results(name):
    returned = typing.get_type_hints(PUBLIC[name]).get("return")
    if name.startswith("Workbench."):
        for kind in typing.get_args(returned) or [returned]:
            if kind.__module__.startswith("routelab."):
                assert getattr(routelab, kind.__name__) is kind


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), (
        "Run `python -m tests.docs.reference`."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "unwanted"),
    [
        ("Router, Decision, ConfigError", {"pandas", "matplotlib", "sklearn"}),
        ("Workbench, Comparison", {"matplotlib", "sklearn"}),
    ],
)
def test_slow_libraries_are_imported_only_on_use(names, unwanted):
    code = f"from routelab import {names}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not unwanted & set(loaded.stdout.split())


def test_each_workbench_method_starts_paths_from_the_project():
    methods = reference.methods("Workbench", routelab.Workbench)
    plain = {name for name, method in methods.items() if not hasattr(method, "__wrapped__")}
    assert plain == {"Workbench.in_notebook", "Workbench.sample", "Workbench.close"}
