"""New configs and new models, under traffic."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from routelab.core.locations import shipped
from tests.gateway import texts
from tests.gateway.configs import local
from tests.gateway.servers import eventually


def model_for(gateway, text="hi"):
    return gateway.chat(text).headers["x-routelab-model"]


def test_a_changed_file_is_picked_up(gateway, config):
    config["routers"][1]["config"]["default_model"] = "large"

    gateway.write(config)

    assert eventually(lambda: model_for(gateway) == "large")


def test_a_bad_config_leaves_the_old_one_serving(gateway, config):
    for bad in ("routers: [", "", config | {"classifiers": [local("nowhere")]}):
        gateway.write(bad)
        reply = gateway.admin("reload")

        assert (reply.status_code, model_for(gateway)) == (400, "small")
        assert "router.yaml" in reply.json()["error"]["message"]
        assert gateway.health()["last_reload_failed"]

    gateway.write(config)
    assert eventually(lambda: not gateway.health()["last_reload_failed"])


def test_a_request_ends_under_the_config_that_it_began_with(gateway, config, provider):
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(gateway.chat, "a=wait")
        eventually(lambda: provider.calls)
        config["routers"][1]["config"]["default_provider"] = "b"
        gateway.use(config)
        assert model_for(gateway) == "claude"
        provider.gate.set()

    assert "small heard" in slow.result().text


def test_a_retrained_model_is_swapped_in_with_no_dropped_request(gateway, config, fit, tmp_path):
    gateway.use(config | {"classifiers": [local(fit(tmp_path / "model"))]})
    text = next(it for it in texts.prompts(20, seed=1) if texts.topic_of(it) == "math")
    seen, done = [], Event()

    def keep_asking():
        while not done.wait(0.005):
            reply = gateway.chat(text)
            seen.append((reply.status_code, reply.headers.get("x-routelab-model")))

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            eventually(lambda: seen)
            fit(tmp_path / "model", lambda it: "code" if texts.topic_of(it) == "math" else "prose")
            eventually(lambda: (200, "claude") in seen)
        finally:
            done.set()

    assert [it.result() for it in askers] == [None, None]
    assert set(seen) == {(200, "small"), (200, "claude")}


def test_the_shipped_example_serves(gateway, provider):
    text = (shipped("data/examples") / "gateway.yaml").read_text()
    for written, ours in {
        "https://api.openai.com": f"{provider.url}/a",
        "https://api.anthropic.com": f"{provider.url}/b",
        "${OPENAI_API_KEY}": "k",
        "${ANTHROPIC_API_KEY}": "k",
    }.items():
        text = text.replace(written, ours)
    gateway.use(text)

    assert gateway.chat("a traceback").headers["x-routelab-provider"] == "anthropic"
    assert gateway.chat("a traceback b=500").headers["x-routelab-provider"] == "openai"
