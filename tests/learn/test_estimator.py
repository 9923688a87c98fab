import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from routelab.core.errors import DataError
from routelab.learn.estimator import LocalClassifier
from tests.learn.traffic import traffic


@pytest.fixture(scope="module")
def fitted():
    return LocalClassifier(encoder=None).fit(*traffic(1200, vague=0.3))


def test_it_works_in_a_pipeline_under_cross_validation():
    texts, labels = traffic(150)
    shout = FunctionTransformer(lambda column: column.str.upper())
    pipeline = clone(make_pipeline(shout, LocalClassifier(encoder=None)))

    assert cross_val_score(pipeline, pd.Series(texts), labels, cv=3).mean() > 0.9


@pytest.mark.parametrize("names", [(10, 2, -1), (True, False, False), ("007", "NA", "no")])
def test_labels_keep_their_type_through_saving(names, tmp_path):
    texts, topics = traffic(90)
    labels = [names[["code", "math", "travel"].index(it)] for it in topics]
    LocalClassifier(encoder=None).fit(pd.DataFrame({"text": texts}), labels).save(tmp_path / "m")

    loaded = LocalClassifier.load(tmp_path / "m")

    assert loaded.classes_.tolist() == sorted(set(names))
    assert loaded.predict(texts).tolist() == labels
    assert type(loaded.classify(texts[0]).value) is type(names[0])


def test_confidence_is_the_chance_of_being_right(fitted):
    texts, labels = traffic(3000, seed=1, vague=0.3)
    shares = fitted.predict_proba(texts)
    right, confidence = fitted.predict(texts) == np.array(labels), shares.max(axis=1)

    assert shares.sum(axis=1) == pytest.approx(1)
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.03)
    for part in (confidence < 0.7, confidence >= 0.7):
        assert confidence[part].mean() == pytest.approx(right[part].mean(), abs=0.1)


@pytest.mark.parametrize(
    "text", ["", "  ", "zxqv wkjh", "Где мой багаж", "\ud800\x00", "x" * 10**6], ids=range(6)
)
def test_unfamiliar_text_is_declined_but_still_predicted(fitted, text):
    assert fitted.classify(text).reason == "unlike the training texts"
    assert fitted.predict([text])[0] in fitted.classes_


def test_a_misspelt_word_counts_and_is_named_in_the_explanation(fitted):
    text = "please help with my itinerery today"

    assert fitted.classify(text).value == "travel"
    assert fitted.explain(text)[0][0] == "itinerery"


@pytest.mark.parametrize(
    ("weather", "food", "filler"),
    [
        ("天气 下雨 温度 台风", "米饭 面条 餐厅 饺子", "请问 今天 我们 怎么样 知道 一下"),
        ("てんき あめ 気温 台風", "ごはん ラーメン すし 料理", "今日 は ですか 教えて ください の"),
        ("อากาศ ฝนตก พายุ หนาว", "อาหาร ข้าวผัด ก๋วยเตี๋ยว อร่อย", "วันนี้ ครับ อยาก รู้ ไหม ที่"),
        ("{} => && ;;", "<> :: || ##", "a b c ( ) x"),
    ],
    ids=["Chinese", "Japanese", "Thai", "code"],
)
def test_text_without_spaces(weather, food, filler):
    rng = np.random.default_rng(0)
    labels = [0, 1] * 70
    clues = [rng.choice((weather, food)[label].split()) for label in labels]
    texts = ["".join(rng.permutation([it, *rng.choice(filler.split(), 4)])) for it in clues]

    model = LocalClassifier(encoder=None).fit(texts[:100], labels[:100])

    assert model.score(texts[100:], labels[100:]) >= 0.95


def test_the_same_rows_give_the_same_model(fitted):
    again = LocalClassifier(encoder=None).fit(*traffic(1200, vague=0.3))
    other = LocalClassifier(encoder=None).fit(*traffic(100))

    assert again.model_.version == fitted.model_.version != other.model_.version


def test_mistakes_are_named(fitted):
    with pytest.raises(NotFittedError):
        LocalClassifier().classify("hello")
    with pytest.raises(DataError, match="not one string"):
        fitted.predict("hello")
    with pytest.raises(DataError, match="Text 1 is nan"):
        fitted.predict(["hello", np.nan])
    with pytest.raises(DataError, match="labels are missing"):
        LocalClassifier(encoder=None).fit(["a", "b"], ["x", None])
    assert fitted.predict([]).shape == (0,)
