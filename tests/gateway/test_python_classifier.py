from concurrent.futures import ThreadPoolExecutor

from tests.gateway.servers import eventually

MODULE = """
import pathlib, time
def classify(texts):
    if "wait" in texts[0]:
        pathlib.Path(__file__).with_name("waiting").touch()
        time.sleep(3)
    if "raise" in texts[0]:
        raise ValueError("cannot")
    return ["code"]
"""


def test_a_function_routes_and_neither_its_errors_nor_its_delays_stop_others(gateway, config):
    folder = gateway.config.parent
    (folder / "served_function.py").write_text(MODULE)
    options = {"callable": "served_function:classify", "timeout": "2s"}
    config["classifiers"] = [{"name": "mine", "type": "python", "config": options}]
    gateway.use(config)

    def model_for(text):
        return gateway.chat(text).headers["x-routelab-model"]

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(model_for, "please wait")
        assert eventually((folder / "waiting").exists)
        assert (model_for("anything"), slow.done()) == ("claude", False)
        assert model_for("please raise") == slow.result() == "small"
