import pytest

from routelab import Workbench
from tests.classifiers.fakes import Provider, config_of, labelled_prompts
from tests.runs.upstream import Upstream
from tests.support import write_config, write_rows


@pytest.fixture
def stock(lab, tmp_path):
    """Stores these texts, or this many."""

    def add(texts):
        texts = (
            [f"prompt {number:03}" for number in range(texts)] if isinstance(texts, int) else texts
        )
        rows = [{"id": f"item-{at}", "text": text} for at, text in enumerate(texts)]
        lab.import_(write_rows(tmp_path / "texts.jsonl", rows))
        return texts

    return add


@pytest.fixture
def run(lab, tmp_path):
    """Runs classifiers over the store, and gives the summary's facts."""

    def go(*classifiers, provider=None, prices=None, only=None, settings=None, **options):
        config = write_config(tmp_path, config_of(*classifiers, prices=prices, **settings or {}))
        return lab.run(config, only, transport=provider or Provider(), **options).to_dict()

    return go


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a model that declines the prompts whose words tell it nothing."""
    folder = tmp_path_factory.mktemp("trained")
    with Workbench(folder / "store.db", progress=False) as lab:
        lab.import_(write_rows(folder / "labels.jsonl", labelled_prompts(800)))
        lab.train(folder / "model", encoder=None)
    return str(folder / "model")
