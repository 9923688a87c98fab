"""A few labels correct a teacher's systematic errors."""

import numpy as np
import pytest

from routelab import Router
from routelab.gateway.shadows import Shadows
from routelab.learn.choosing import most_instructive
from routelab.learn.corpus import Corpus
from routelab.learn.lessons import prepare_lessons
from routelab.learn.targets import AxisData
from tests.classifiers.fakes import config_of, llm, local
from tests.learn.traffic import TOPICS, traffic
from tests.support import write_config, write_rows


def mistaken(texts, labels):
    """A teacher that takes any request with one of two words for travel."""
    misread = set(TOPICS["math"][:2])
    return [
        "travel" if misread & set(text.split()) else label
        for text, label in zip(texts, labels, strict=True)
    ]


def store(lab, tmp_path, count, labelled, teach=mistaken):
    texts, labels = traffic(count)
    rows = [
        {"text": text, "classifier": "llm", "type": "llm", "verdict": verdict}
        | ({"label": label} if row < labelled else {})
        for row, (text, label, verdict) in enumerate(
            zip(texts, labels, teach(texts, labels), strict=True)
        )
    ]
    lab.import_(write_rows(tmp_path / "verdicts.jsonl", rows))


def accuracy(model):
    texts, labels = traffic(1000, seed=1)
    answers = model.classify_batch(texts)["domain"]
    return np.mean([answer.value == label for answer, label in zip(answers, labels, strict=True)])


def lessons_of(count, labelled):
    texts, labels = traffic(count)
    verdicts = mistaken(texts, labels)
    taught = [row >= labelled for row in range(count)]
    data = AxisData(np.where(taught, verdicts, labels).tolist(), taught=taught, teacher=verdicts)
    corpus = Corpus(texts, np.arange(count), frozenset(), None, print)
    return prepare_lessons(corpus, np.arange(count), data, 0)


@pytest.mark.slow
def test_the_model_beats_its_teacher_and_is_certified_to(lab, tmp_path):
    store(lab, tmp_path, 2500, 300)
    texts, labels = traffic(1000, seed=1)
    teacher = np.mean(np.equal(mistaken(texts, labels), labels))

    trained = lab.train(teacher="llm", encoder=None)

    assert accuracy(trained.model) > teacher + 0.05
    assert (trained["certified"], trained["bound_on"]) == (True, "loss")
    assert trained["coverage"] > 0.9
    assert trained["accuracy_low"] < accuracy(trained.model) <= trained["accuracy_high"]
    assert trained.conclusion().startswith("Yes.")
    assert "provably more accurate" in trained.conclusion()


def test_a_teacher_that_guesses_does_no_harm(lab, tmp_path):
    store(lab, tmp_path, 1500, 300, lambda _, labels: np.random.default_rng(0).permutation(labels))

    taught, alone = (lab.train(teacher=name, encoder=None).model for name in ("llm", None))

    assert accuracy(taught) > accuracy(alone) - 0.01


def test_a_faithful_student_is_certified_with_no_label(lab, tmp_path):
    store(lab, tmp_path, 2000, 0, lambda _, labels: labels)

    trained = lab.train(teacher="llm", encoder=None)

    assert (trained["certified"], trained["n"]) == (True, 0)
    assert trained["coverage"] > 0.9


def test_a_label_does_not_vouch_for_itself_through_its_neighbours(lab, tmp_path):
    rng = np.random.default_rng(7)
    texts = traffic(1200)[0]
    rows = [
        {"text": text, "label": rng.choice(["a", "b"]) if row < 200 else None}
        for row, text in enumerate(texts)
    ]
    lab.import_(write_rows(tmp_path / "labels.jsonl", rows))

    found = lab.train(encoder=None).to_dict()

    assert found["n"] == 200
    assert found["accuracy_low"] < 0.5 < found["accuracy_high"]
    assert not found["conclusion"].startswith("Yes")


def test_after_a_rename_the_model_gives_the_name_that_the_rules_know(lab, tmp_path):
    store(lab, tmp_path, 600, 100, lambda _, labels: labels)
    lab.rename_label("code", "programming")

    lab.train(tmp_path / "model", teacher="llm", encoder=None)

    entry = {"name": "local", "type": "local", "config": {"model_path": "model", "threshold": 0}}
    router = Router.from_config(write_config(tmp_path, config_of(entry)))
    assert router.classify(" ".join(TOPICS["code"][:4])).values["domain"] == "code"


@pytest.mark.parametrize(
    ("teach", "has_bound"), [(mistaken, False), (lambda _, labels: labels, True)]
)
@pytest.mark.slow
def test_the_audit_bounds_disagreement_unless_the_model_wins_it(lab, tmp_path, teach, has_bound):
    store(lab, tmp_path, 2000, 300, teach)
    lab.train(tmp_path / "model", teacher="llm", encoder=None)
    config = config_of(local(audit={"teacher": "llm"}), llm(only_if_unset=True))

    shadows = Shadows(Router.from_config(write_config(tmp_path, config)), None)

    assert bool(shadows.audits[0].bounds) == has_bound
    assert shadows.warnings == []


def test_a_merged_label_is_no_disagreement_with_the_teacher(lab, tmp_path):
    store(lab, tmp_path, 300, 0, lambda _, labels: labels)
    lab.rename_label("math", "code")
    lab.train(tmp_path / "model", teacher="llm", encoder=None)

    model = Router.from_config(write_config(tmp_path, config_of(local()))).stack.named("local")

    assert [model.own_name("domain", name) for name in ("math", "travel")] == ["code", "travel"]


def test_relatives_of_training_labels_are_left_out_of_a_model_s_figures(lab, tmp_path):
    texts, labels = traffic(80)

    def ticket(number):
        rows = [
            {"text": f"{text} ticket {number}", "label": label}
            for text, label in zip(texts, labels, strict=True)
        ]
        lab.import_(write_rows(tmp_path / f"{number}.jsonl", rows))

    ticket(1)
    lab.train(tmp_path / "model", encoder=None)
    ticket(2)
    lab.run(write_config(tmp_path, config_of(local())))

    assert "local" not in [row["classifier"] for row in lab.compare()["classifiers"]]


def test_leaving_labels_out_equals_fitting_without_them():
    correction = lessons_of(400, 60).correct()
    out, kept = np.arange(10), np.arange(10, len(correction.labelled))
    rows = correction.labelled[kept]

    gram = correction.kernel[np.ix_(rows, kept)] + correction.ridge * np.eye(len(kept))
    weights = np.linalg.solve(gram, correction.truth[kept] - correction.prior[rows])

    expected = correction.prior + correction.kernel[:, kept] @ weights
    assert correction.scores(without=out) == pytest.approx(expected, abs=1e-4)


def test_the_chosen_texts_are_distinct_and_doubtful():
    lessons = lessons_of(800, 20)
    correction = lessons.correct()

    picks = most_instructive(lessons.corrector, correction, lessons.given < 0, 30, seed=0)

    confidence = correction.probabilities().max(axis=1)
    assert len(set(picks)) == 30
    assert picks.min() >= 20
    assert confidence[picks].mean() < confidence.mean()
