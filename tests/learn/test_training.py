import numpy as np
import pytest

from routelab.core.errors import DataError, ModelError
from routelab.core.hashing import text_hash
from routelab.core.verdict import encode_set
from routelab.learn.encoder import Encoder
from routelab.learn.training import AxisData, learning_curve, train_model
from tests.learn.traffic import FILLER, TOPICS, traffic


def train(texts, data, **options):
    training = train_model(texts, {"topic": data}, **{"encoder": None, **options})
    return training.model, training.reports["topic"]


def answered_error(model, texts, labels):
    answers = model.classify_batch(texts)["topic"]
    wrong = [
        it.value != label for it, label in zip(answers, labels, strict=True) if not it.declined
    ]
    return np.mean(wrong), len(wrong) / len(texts)


def test_the_certified_error_holds_on_new_traffic():
    texts, labels = traffic(1500, vague=0.3)
    model, report = train(texts, AxisData(labels))

    error, coverage = answered_error(model, *traffic(3000, seed=1, vague=0.3))
    assert (report.certified, report.bound_on, report.rows_needed) == (True, "error", 0)
    assert report.n_fit + report.n_certify == 1500
    assert error <= 0.05
    assert coverage > 0.65


def test_held_out_answers_are_those_of_the_saved_model(tmp_path):
    texts, labels = traffic(800, vague=0.2)
    model, report = train(texts, AxisData(labels))
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")

    assert report.held_out.sum() == report.n_certify > 0
    for place in np.flatnonzero(report.held_out):
        answer = loaded.classify(texts[report.rows[place]])
        expected = report.values[place], report.confidences[place], report.declined[place]
        assert (answer.value, answer.confidence, answer.declined) == expected


def test_random_labels_repeated_in_sessions_show_no_skill():
    rng = np.random.default_rng(0)
    texts, labels, sessions = [], [], []
    for session in range(300):
        name, label = "".join(rng.choice(list("abcdefghij"), 9)), rng.choice(["up", "down"])
        for _ in range(4):
            texts.append(f"{name} {' '.join(rng.choice(FILLER, 4))}")
            labels.append(label)
            sessions.append(session)

    _, apart = train(texts, AxisData(labels))
    _, together = train(texts, AxisData(labels), sessions=sessions)

    def accuracy(report):
        return np.mean(np.array(labels)[report.rows] == report.values)

    assert accuracy(apart) > 0.9
    assert accuracy(together) < 0.6
    assert not together.certified


def test_weights_restore_the_real_mix_of_traffic():
    # The vague texts are half of the traffic, but were labelled a twentieth as often.
    clear, vague = traffic(2000), traffic(100, seed=1, vague=1.0)
    texts, labels = clear[0] + vague[0], clear[1] + vague[1]
    weights = [1.0] * 2000 + [20.0] * 100
    real = traffic(2000, seed=2, vague=0.5)

    unweighted, _ = train(texts, AxisData(labels), max_error=0.1)
    weighted, _ = train(texts, AxisData(labels, weights=weights), max_error=0.1)

    assert answered_error(unweighted, *real)[0] > 0.15
    assert answered_error(weighted, *real)[0] <= 0.11


@pytest.mark.parametrize(("n_labelled", "bound_on"), [(20, "disagreement"), (500, "error")])
def test_a_bound_is_called_error_only_against_labels(n_labelled, bound_on):
    texts, labels = traffic(900)
    taught = [row >= n_labelled for row in range(900)]

    model, report = train(texts, AxisData(labels, taught=taught, teacher=labels))

    assert report.certified
    assert report.bound_on == model.axes["topic"].bound_on == bound_on


def test_a_wrong_teacher_is_not_certified_against_labels():
    texts, labels = traffic(2000)
    taught = [row >= 400 for row in range(2000)]
    targets = [
        "code" if it and label == "math" else label
        for it, label in zip(taught, labels, strict=True)
    ]

    model, _ = train(texts, AxisData(targets, taught=taught))

    assert answered_error(model, *traffic(1000, seed=1))[0] <= 0.06


def test_twenty_rows_say_how_many_more_would_certify():
    texts, labels = traffic(20)
    model, report = train(texts, AxisData(labels))

    assert (report.certified, report.error_bound, report.n_fit) == (False, None, 20)
    assert not model.axes["topic"].certified
    assert not report.held_out.any()
    assert report.labels_needed.low >= 5 * 59 - 20  # A fifth is held out, and 0.95 ** 59 < 0.05.


@pytest.mark.parametrize("n", [1, 2, 30])
def test_a_single_label_is_the_only_answer(n):
    texts, _ = traffic(n)
    model, report = train(texts, AxisData(["code"] * n))

    assert model.classify(texts[0]).probabilities == {"code": 1.0}
    assert "only answer" in report.notes[0]


def test_a_label_with_one_row_is_kept_and_noted():
    texts, labels = traffic(100)
    model, report = train([*texts, "bake sourdough bread"], AxisData([*labels, "cooking"]))

    assert "cooking" in model.axes["topic"].labels
    assert "cooking" in report.notes[0]


def test_one_session_for_all_rows_trains_but_certifies_nothing():
    texts, labels = traffic(400)
    model, report = train(texts, AxisData(labels), sessions=["only"] * 400)

    assert not report.certified
    assert answered_error(model, *traffic(200, seed=1))[0] < 0.05


def test_every_kind_of_axis_in_one_model():
    texts, labels = traffic(300)
    sizes = {"code": "high", "math": "mid", "travel": "low"}
    tags = [{word for word in ("python", "please") if word in text} for text in texts]
    axes = {
        "size": AxisData([sizes[it] for it in labels], "levels", levels=["low", "mid", "high"]),
        "trip": AxisData(["yes" if it == "travel" else "no" for it in labels], "yes_no"),
        "tags": AxisData([encode_set(it) for it in tags[:250]] + [None] * 50, "tags"),
    }
    model = train_model(texts, axes, encoder=None).model

    answers = model.classify_axes("please help with this python bug")
    assert model.axes["size"].labels == ["low", "mid", "high"]
    assert [it.value for it in answers.values()] == ["high", "no", '["please", "python"]']
    assert model.classify("what about my hotel visa today", "tags").value == "[]"
    hashes = {int.from_bytes(text_hash(it)[:8], "big", signed=True) for it in texts[:250]}
    assert set(model.seen["tags"].tolist()) == hashes


def test_a_description_teaches_words_that_no_row_has():
    texts, labels = traffic(30)
    described = AxisData(labels, descriptions={"travel": "trains, ferries and cruises"})

    model, _ = train(texts, described)

    assert model.classify("ferries and cruises").value == "travel"


def test_the_request_is_found_inside_shared_boilerplate():
    rng = np.random.default_rng(0)
    words = FILLER + [word for topic in TOPICS.values() for word in topic]
    before, after = ("\n".join(" ".join(rng.choice(words, 12)) for _ in range(60)) for _ in "ab")
    texts, labels = traffic(160)
    texts = [f"{before}\n{text}\n{after}" for text in texts]

    model, _ = train(texts[:110], AxisData(labels[:110]))

    assert len(before) > 4000
    assert np.mean([model.classify(it).value for it in texts[110:]] == np.array(labels[110:])) > 0.9


def test_boilerplate_that_decides_the_label_is_still_evidence():
    frames = {
        "title": "Write a short title for the conversation below and nothing else at all.\n",
        "agent": "You are a careful agent with tools, so plan before you act on the task.\n",
    }
    frames = {
        k: "".join(f"{it} {v}" for it in ("One:", "Two:", "Also:")) for k, v in frames.items()
    }
    labels = list(frames) * 40
    texts = [frames[label] + text for label, text in zip(labels, traffic(80)[0], strict=True)]

    model, _ = train(texts[:60], AxisData(labels[:60]))

    assert model.boilerplate
    assert [model.classify(it).value for it in texts[60:]] == labels[60:]


def test_the_learning_curve_rises_on_one_test_split():
    texts, labels = traffic(250)
    curve = learning_curve(texts, AxisData(labels), sessions=None, encoder=None, seed=0)

    sizes, right, tested = zip(*curve, strict=True)
    assert list(sizes) == sorted(sizes)
    assert set(tested) == {250 - sizes[-1]}
    assert right[0] < right[-1]


def test_only_the_default_encoder_may_be_missing(monkeypatch, tmp_path):
    texts, labels = traffic(30)
    with pytest.raises(ModelError, match=r"needs tokenizer\.json"):
        train(texts, AxisData(labels), encoder=tmp_path)

    def offline(name):
        raise ModelError("No network.")

    monkeypatch.setattr(Encoder, "find", offline)
    training = train_model(texts, {"topic": AxisData(labels)})
    assert training.model.encoder is None
    assert "No network." in training.notes[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (AxisData(["a"]), {}, "1 targets for 2 texts"),
        (AxisData([None, None]), {}, "nothing to learn"),
        (AxisData([[], []], "tags"), {}, "nothing to learn"),
        (AxisData(["a", "b"], "choise"), {}, 'Did you mean "choice"'),
        (AxisData(["a", "b"], weights=[1, 0]), {}, "positive"),
        (AxisData(["a", "b"]), {"max_error": 5}, "between 0 and 1"),
        (AxisData(["a", "b"]), {"sessions": [1]}, "1 sessions for 2 texts"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(DataError, match=message):
        train(["one", "two"], data, **options)
