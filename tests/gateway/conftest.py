import pytest

from routelab import LocalClassifier, Workbench
from tests.gateway import texts
from tests.gateway.configs import base_config
from tests.gateway.learnt import DECISIONS, config_for, decide
from tests.gateway.provider import Provider
from tests.gateway.servers import Gateway, Server
from tests.support import write_config, write_rows


@pytest.fixture(scope="session")
def _provider():
    running = Provider()
    yield running
    running.close()


@pytest.fixture
def provider(_provider):
    _provider.reset()
    _provider.says["teacher"] = lambda call: texts.topic_of(call.text) or "prose"
    return _provider


@pytest.fixture
def config(provider):
    return base_config(provider.url)


@pytest.fixture(scope="session")
def _gateway(_provider, tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway"), base_config(_provider.url)) as running:
        yield running


@pytest.fixture
def gateway(_gateway, config):
    """One server for most tests, each of which reloads it with its own config."""
    _gateway.use(config)
    _gateway.admin("cooldowns/clear")
    yield _gateway
    assert "Traceback" not in _gateway.log
    assert _gateway.health()["rows_lost"] == 0


@pytest.fixture(scope="session")
def fit():
    """Saves a plain LocalClassifier that has learnt `label(text)`."""

    def save(folder, label=texts.topic_of):
        given = texts.prompts(300)
        LocalClassifier(encoder=None).fit(given, list(map(label, given))).save(folder)
        return str(folder)

    return save


@pytest.fixture(scope="session")
def topic_model(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("topics") / "model")


@pytest.fixture(scope="session")
def model(_provider, tmp_path_factory):
    """Learnt from a decision model's answers, and from the weak model's outcomes."""
    folder = tmp_path_factory.mktemp("learnt")
    _provider.says["jev"] = decide
    rows = [
        {"text": it, "label": "no" if texts.level_of(it) == "hard" else "yes"}
        for it in texts.prompts(400)
    ]
    with Workbench(folder / "store.db", progress=False) as lab:
        lab.import_(write_rows(folder / "outcomes.jsonl", rows), axis="weak_correct")
        lab.run(
            write_config(
                folder, config_for("decisions", f"{_provider.url}/jev/v1/systemone", DECISIONS)
            )
        )
        axes = ["domain", "difficulty", "tags", "weak_correct"]
        lab.train(folder / "model", axis=axes, teacher="jev", encoder=None, max_error=0.1)
    return folder / "model"


@pytest.fixture(scope="session")
def server(model):
    with Server(model.parent / "alone", "--model", model, "--axis", "domain") as running:
        yield running
        assert "Traceback" not in running.log
        assert running.stop() == 0


@pytest.fixture(scope="session")
def _forwarding(_provider, topic_model, tmp_path_factory):
    options = ["--upstream", f"{_provider.url}/jev/v1/systemone", "--upstream-model", "jev-pinned"]
    keys = {"ROUTELAB_UPSTREAM_KEY": "upstream-key", "ROUTELAB_CLIENT_KEY": "client-key"}
    with Server(
        tmp_path_factory.mktemp("plain"),
        "--model",
        topic_model,
        "--axis",
        "Topic",
        *options,
        env=keys,
    ) as running:
        running.http.headers["authorization"] = "Bearer client-key"
        yield running


@pytest.fixture
def forwarding(_forwarding, provider):
    """A model saved by plain LocalClassifier, with an upstream."""
    provider.says["jev"] = decide
    return _forwarding
