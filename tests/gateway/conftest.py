import pytest

from tests.gateway import texts
from tests.gateway.configs import base_config
from tests.gateway.provider import Provider
from tests.gateway.servers import Gateway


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
    from routelab import LocalClassifier

    def save(folder, label=texts.topic_of):
        given = texts.prompts(300)
        LocalClassifier(encoder=None).fit(given, list(map(label, given))).save(folder)
        return str(folder)

    return save


@pytest.fixture(scope="session")
def topic_model(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("topics") / "model")
