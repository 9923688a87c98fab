import json
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from routelab import Router
from routelab.classifiers.fingerprint import fingerprint
from routelab.core.errors import ConfigError, DataError, RoutelabError
from routelab.core.locations import shipped

WORDS = {"code": ["python", "compiler", "bug"], "chat": ["hello", "weather", "thanks"]}
MODULE = """
WORD = "python"
def classify(texts):
    return [{"code": 0.9, "chat": 0.1} if WORD in text else ("chat", 0.6) for text in texts]
"""


def by_keyword(texts):
    return ["code" if "python" in text else "chat" for text in texts]


def pipeline(frame, model=None):
    steps = make_pipeline(TfidfVectorizer(), model or LogisticRegression())
    return steps.fit(frame["text"], frame["label"])


def config_with(**options):
    targets = [{"when": {"domain": "code"}, "provider": "host", "model": "big"}]
    targets.append({"when": {}, "provider": "host", "model": "small"})
    host = {"type": "openai", "endpoint": "http://127.0.0.1:9/v1", "models": ("big", "small")}
    return {
        "version": "1.0",
        "providers": {"host": host},
        "classifiers": [{"name": "mine", "type": "python", "config": options}],
        "routers": [{"name": "rules", "type": "policy", "config": {"rules": targets}}],
    }


@pytest.fixture
def stored(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    rng = np.random.default_rng(0)
    labels = ["code", "chat"] * 60
    noise = ["".join(rng.choice(list("abcdefghij"), 7)) for _ in labels]
    frame = pd.DataFrame({"label": labels, "classifier": "llm", "type": "llm", "axis": "domain"})
    frame["text"] = [f"{rng.choice(WORDS[a])} {b}" for a, b in zip(labels, noise, strict=True)]
    frame["verdict"] = frame["label"].mask(frame.index % 10 == 0, "chat")
    frame.to_csv("stored.csv", index=False)
    lab.import_("stored.csv")
    return frame


def test_a_pipeline_and_a_function_are_compared_with_a_stored_llm(lab, stored):
    train, test = stored[:40], stored[40:]
    model = pipeline(train)

    functions = {"tfidf": model, "rule": by_keyword}
    lab.run(functions=functions, axis="domain", trained_on={"tfidf": train["text"]})
    scores = lab.compare().frame.set_index("classifier")

    assert scores["n"].to_dict() == {"llm": 120, "rule": 120, "tfidf": 80}
    assert scores["accuracy"].to_dict() == pytest.approx(
        {
            "llm": 0.9,
            "rule": (by_keyword(stored["text"]) == stored["label"]).mean(),
            "tfidf": model.score(test["text"], test["label"]),
        }
    )
    verdicts = lab.verdicts(classifiers="tfidf")
    given = pd.DataFrame(list(verdicts["probabilities"]))[model.classes_]
    assert given.to_numpy() == pytest.approx(model.predict_proba(verdicts["text"]))
    assert (verdicts["latency_ms"] > 0).all()
    assert lab.calibration().frame.set_index("classifier").loc["tfidf", "n"] == 80


def test_a_fitted_model_is_doubted_until_its_training_texts_are_named(lab, stored):
    model = pipeline(stored[:40], LinearSVC())
    functions = {"wrapped": lambda texts: model.predict(texts), "rule": by_keyword}

    for notes in (lab.run(functions=functions).notes, lab.compare().notes):
        (note,) = [note for note in notes if "trained_on" in note]
        assert "wrapped" in note
    lab.run(functions=functions, trained_on={"wrapped": iter(stored["text"][:40])})
    assert not [note for note in lab.compare().notes if "trained_on" in note]


def test_verdicts_are_reused_until_the_code_or_the_data_changes(lab, stored):
    def judged(model, **options):
        return lab.run(functions={"mine": model}, **options)["verdicts"]

    words, model = {"python"}, pipeline(stored[:40])

    def rule(texts):
        return ["code" if words & set(text.split()) else "chat" for text in texts]

    assert [judged(rule), judged(rule)] == [120, 0]
    words.add("bug")
    assert [judged(rule), judged(model), judged(model)] == [120, 120, 0]
    assert judged(model.fit(stored["text"][:60], stored["label"][:60])) == 120
    assert [judged(lambda texts: ["a"] * len(texts)), judged(lambda texts: ["b"] * len(texts))] == [
        120,
        120,
    ]
    assert [judged(rule, version="1"), judged(by_keyword, version="1")] == [120, 0]


def test_a_function_with_unreadable_state_is_never_reused(lab, stored):
    state = threading.local()

    def rule(texts):
        return [getattr(state, "label", "chat")] * len(texts)

    lab.run(functions={"mine": rule})
    state.label = "code"
    again = lab.run(functions={"mine": rule})
    assert again["verdicts"] == 120 and "`version`" in " ".join(again.notes)


def test_the_fingerprint_follows_methods_and_helpers():
    def digest(source):
        exec(textwrap.dedent(source), scope := {"__name__": "__main__"})
        found = fingerprint(scope["Model"]())
        assert not found.unreadable
        return found.digest

    source = """
        import dataclasses, functools, re
        PATTERN = re.compile("bug")
        @functools.cache
        def helper(text): return PATTERN.search(text)
        @dataclasses.dataclass
        class Model:
            limit: int = 1
            @property
            def label(self): return "code"
            def __call__(self, texts): return [helper(text) and self.label for text in texts]
    """
    edits = [("bug", "fix"), ("search", "match"), ("= 1", "= 2"), ('"code"', '"chat"')]
    assert digest(source) == digest("\n# A comment.\n".replace("#", "        #") + source)
    assert len({digest(source), *(digest(source.replace(*edit)) for edit in edits)}) == 5


@pytest.mark.slow
def test_the_fingerprint_is_the_same_in_another_process(monkeypatch):
    script = """if True:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from routelab.classifiers.fingerprint import fingerprint
        model, words = TfidfVectorizer().fit(["fix this bug", "hello there"]), set("abcdefg")
        print(fingerprint(lambda texts: (model, words, texts[0] in {"x", "y", "z"})))
    """
    printed = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        printed.add(subprocess.check_output([sys.executable, "-c", script], text=True))
    assert len(printed) == 1 and "unreadable=set()" in printed.pop()


def test_an_error_fails_only_its_own_text(lab, stored):
    def rule(texts):
        if any("bug" in text for text in texts):
            raise KeyError("no bugs")
        return by_keyword(texts)

    bugs = stored["text"].str.contains("bug").sum()
    first, again = lab.run(functions={"mine": rule}), lab.run(functions={"mine": rule})
    assert (first["verdicts"], first["failed"], again["verdicts"]) == (120, bugs, bugs)
    assert "KeyError" in first.notes[0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda text: "code" if "python" in text else "chat", "one str, and not a list"),
        (lambda text: text.lower(), "raised AttributeError"),
        (lambda texts: [], "0 answers"),
        (lambda texts: np.full((len(texts), 2), 0.5), "2 numbers with no label"),
        (lambda texts: [0.7] * len(texts), "holds a float"),
        (lambda texts: [("code", 70)] * len(texts), "between 0 and 1"),
        (lambda texts: [{"a": 0.9, "b": 0.9}] * len(texts), "add up to 1.8"),
        (make_pipeline(TfidfVectorizer(), LogisticRegression()), "NotFittedError"),
        (LogisticRegression, "cannot classify"),
    ],
)
def test_a_function_that_cannot_work_is_refused_and_stores_nothing(lab, stored, model, message):
    with pytest.raises(RoutelabError, match=message):
        lab.run(functions={"mine": model}, limit=5)
    assert set(lab.verdicts()["classifier"]) == {"llm"}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda texts: [None], ("declined", "", -1)),
        (lambda texts: np.array([3]), ("answered", "3", -1)),
        (lambda texts: [{"label": "code", "score": np.float32(0.5)}], ("answered", "code", 0.5)),
        (lambda texts: pd.DataFrame({"chat": [0.2], "code": [0.8]}), ("answered", "code", 0.8)),
    ],
)
def test_shapes_of_answers(lab, stored, model, expected):
    lab.run(functions={"mine": model}, limit=1)
    row = lab.verdicts(classifiers="mine").fillna({"verdict": "", "confidence": -1}).iloc[0]
    assert tuple(row[["outcome", "verdict", "confidence"]]) == expected


def test_a_function_cannot_hide_a_stored_classifier(lab, stored):
    with pytest.raises(DataError, match="another name"):
        lab.run(functions={"llm": by_keyword})


def test_a_dict_with_a_python_classifier_routes_runs_replays_and_is_tuned(lab, stored, tmp_path):
    (tmp_path / "own_rules.py").write_text(MODULE)
    config = config_with(callable="own_rules:classify")

    assert Router.from_config(config).route("my python fails").model == "big"
    assert [lab.run(config)["verdicts"], lab.run(config)["verdicts"]] == [120, 0]
    assert lab.audit(config).conclusion()
    change = lab.tune_threshold("mine", 0.2, config=config).snippet
    assert "<dict>" in change and "at_least: 0.9" in change
    (tmp_path / "other_rules.py").write_text(MODULE.replace("python", "no such word"))
    flipped = lab.replay(config_with(callable="other_rules:classify"), against=config)["flipped"]
    assert flipped == stored["text"].str.contains("python").sum()

    (tmp_path / "own_rules.py").write_text(MODULE.replace("python", "hello"))
    assert lab.run(config)["verdicts"] == 120
    assert Router.from_config(config).route("my python fails").model == "small"


def test_check_imports_nothing(tmp_path):
    (tmp_path / "loud.py").write_text("open(__file__ + '.ran', 'w')\nraise OSError('no weights')")
    threshold = {"domain": {"at_least": 0.5, "version": "abc"}}
    file = tmp_path / "router.yaml"
    file.write_text(json.dumps(config_with(callable="loud:model", threshold=threshold)))

    command = [sys.executable, "-m", "routelab", "check", "--config", file, "--json"]
    assert json.loads(subprocess.check_output(command))["classifiers"][0]["version"] is None
    assert not (tmp_path / "loud.py.ran").exists()
    with pytest.raises(ConfigError, match=r"callable cannot be imported. OSError: no weights"):
        Router.from_config(file)


def test_a_mistake_in_a_dict_is_named_by_its_key():
    with pytest.raises(ConfigError, match=r"classifiers\[0\].config.callable is a function"):
        Router.from_config(config_with(callable=by_keyword))
    with pytest.raises(ConfigError, match=r"classifiers\[0\].config.callable must be a module"):
        Router.from_config(config_with(callable="rules.py"))


def test_the_notebook_compares_a_pipeline_and_a_function_with_what_is_stored(lab, stored):
    cells = json.loads((shipped("notebooks") / "15-own-model.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    exec("\n".join([code[0], f"store = {str(lab.store.path)!r}", *code[1:]]), scope := {})
    scope["lab"].close()

    labels = scope["result"].frame.set_index("classifier")["n"].to_dict()
    assert labels == {"llm": 120, "one-word": 120, "tfidf": 60}
