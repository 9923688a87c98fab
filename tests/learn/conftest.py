import pandas as pd
import pytest

from routelab.core.errors import ModelError
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.learn.training import AxisData, train_model


@pytest.fixture(scope="session", autouse=True)
def own_embedding_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROUTELAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def encoder():
    try:
        return Encoder.find(DEFAULT_ENCODER)
    except ModelError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def banking(shared):
    """Ten training rows and five test rows for each of the first 24 intents."""
    folder = shared / "data/banking77"
    train, test = (pd.read_csv(folder / f"{it}.csv") for it in ("train", "test"))
    labels = sorted(set(train["label"]))[:24]
    return [
        rows[rows["label"].isin(labels)].sample(frac=1, random_state=0).groupby("label").head(count)
        for rows, count in ((train, 10), (test, 5))
    ]


@pytest.fixture(scope="session")
def banking_model(banking, encoder):
    train, _ = banking
    axes = {
        "intent": AxisData(train["label"].tolist()),
        "card": AxisData(["yes" if "card" in it else "no" for it in train["label"]], "yes_no"),
    }
    return train_model(train["text"], axes, preparation={"max_input_chars": 99}).model
