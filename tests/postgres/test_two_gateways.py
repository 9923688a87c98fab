"""Two gateway processes on one database act as one."""

from routelab import Workbench
from tests.gateway.configs import CALL_USD, base_config
from tests.gateway.provider import Provider
from tests.gateway.servers import Gateway, eventually


def test_two_gateways_share_pins_and_budgets(postgres, tmp_path):
    provider = Provider()
    provider.reset()
    budget = {"dimension": "user", "value": "guest", "limit": 2 * CALL_USD, "action": "block"}
    config = base_config(provider.url) | {
        "session_affinity": {"enabled": True},
        "budgets": [budget],
    }
    session, guest = {"x-session-id": "s1"}, {"x-user": "guest"}
    with (
        Gateway(tmp_path / "first", config, "--store", postgres) as first,
        Gateway(tmp_path / "second", config, "--store", postgres) as second,
    ):
        pinned = first.chat("a traceback", headers=session).headers["x-routelab-model"]
        assert second.chat("no keyword").headers["x-routelab-model"] != pinned
        assert [it.chat("one", headers=guest).status_code for it in (first, second)] == [200, 200]
        for asked, other in ((first, second), (second, first)):
            # The news of a reload comes with, or after, that of the pin and the spending.
            before = other.metric("reloads_total")
            asked.admin("reload")
            eventually(lambda other=other, before=before: other.metric("reloads_total") > before)

        followed = second.chat("no keyword", headers=session).headers
        assert (followed["x-routelab-model"], followed["x-routelab-decided-by"]) == (pinned, "pin")
        assert [it.chat("two", headers=guest).status_code for it in (first, second)] == [429, 429]
        assert [first.stop(), second.stop()] == [0, 0]
    provider.close()
    with Workbench(postgres) as lab:
        assert lab.overview().to_dict()["items"] == 7
