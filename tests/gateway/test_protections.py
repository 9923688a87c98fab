"""A config that was cut short costs a running gateway none of its protections."""

import psutil
import pytest
import yaml

from tests.gateway.servers import Gateway, eventually

PROTECTIONS = """\
storage:
  capture_content: true
  content_ttl: 720h
guardrails:
  pre:
    - name: payroll
      type: prompt_rewrite
      config:
        match: payroll data
        action: block
        where:
          - system
          - messages
budgets:
  - limit: 50
  - limit: 100
    action: block
server:
  client_keys:
    ann: key-of-ann
"""


@pytest.fixture
def routing(config):
    del config["storage"]
    return yaml.safe_dump(config)


def status(gateway, key=None):
    """On a connection of its own, so that any worker may take it."""
    headers = {"connection": "close"} | ({"x-api-key": key} if key else {})
    return gateway.chat("hi", headers=headers).status_code


@pytest.mark.slow
def test_no_cut_is_accepted_wherever_it_falls(routing, tmp_path):
    with Gateway(tmp_path, routing + PROTECTIONS) as gateway:
        for end in range(len(PROTECTIONS) - 1):
            gateway.write(routing + PROTECTIONS[:end])
            assert gateway.admin("reload").status_code == 400, PROTECTIONS[:end]
        assert [status(gateway, key) for key in (None, "key-of-an", "key-of-ann")] == [
            401,
            401,
            200,
        ]

        gateway.write(routing)
        everything = ["budgets", "client_keys", "guardrails", "storage"]
        eventually(lambda: gateway.health()["reload_would_weaken"] == everything)
        assert "it has no client keys; the block budget of 100 a month" in gateway.log
        assert "key-of" not in gateway.log and "Traceback" not in gateway.log

        assert gateway.admin("reload/force").status_code == 200
        assert (status(gateway), gateway.health()["reload_would_weaken"]) == (200, [])


@pytest.mark.parametrize(
    ("old", "new", "weakened"),
    [
        ("    action: block\nserver", "server", ["budgets"]),
        ("  - limit: 100\n    action: block\n", "", ["budgets"]),
        ("          - messages\n", "", ["guardrails"]),
        ("        action: block\n", "", ["guardrails"]),
        ("  content_ttl: 720h\n", "", ["storage"]),
        ("key-of-ann\n", "key-o\n", ["client_keys"]),
        ("key-of-ann\n", "${ANN_KE\n", ["client_keys"]),
        ("key-of-ann\n", "key-of-ann\n    bob: b", ["client_keys"]),
        ("limit: 100\n", "limit: 200\n", []),
        ("limit: 100\n", "limit: 100\n    enabled: false\n", []),
        ("  - limit: 50\n  - limit: 100\n    action: block\n", "  []\n", []),
        ("ann: key-of-ann\n", "{}\n", []),
        ("content_ttl: 720h", "content_ttl: 0", []),
        ("key-of-ann", "new", []),
    ],
)
def test_an_edit_is_told_from_a_cut(gateway, routing, old, new, weakened):
    gateway.use(routing + PROTECTIONS)

    gateway.write(routing + PROTECTIONS.replace(old, new))

    assert gateway.admin("reload").status_code == (400 if weakened else 200)
    assert gateway.health()["reload_would_weaken"] == weakened


def test_a_revoked_key_stops_working_at_once(gateway, routing):
    gateway.use(routing + PROTECTIONS + "    bob: key-of-bob\n")

    gateway.write(routing + PROTECTIONS)

    eventually(lambda: status(gateway, "key-of-bob") == 401)
    assert 'The client "bob" no longer has a key' in gateway.log


@pytest.mark.slow
def test_new_workers_keep_the_protections_until_one_is_forced(routing, tmp_path):
    with Gateway(tmp_path, routing + PROTECTIONS, "--workers", 2) as gateway:
        gateway.write(routing)
        eventually(lambda: gateway.health()["last_reload_failed"])
        workers = [
            process
            for process in gateway.tree()[0].children()
            if "--multiprocessing-fork" in process.cmdline()
        ]
        assert len(workers) == 2
        for worker in workers:
            worker.kill()
        gateway.http.headers["connection"] = "close"
        eventually(lambda: all(map(_has_ended, workers)))

        assert {status(gateway) for _ in range(20)} == {401}
        assert "client_keys" in gateway.health()["reload_would_weaken"]

        assert gateway.admin("reload/force").status_code == 200
        eventually(lambda: {status(gateway) for _ in range(20)} == {200})


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("in_file", [False, True])
def test_a_model_in_use_keeps_its_prices(config, tmp_path, in_file):
    catalog = yaml.safe_dump({"model_catalog": config.pop("model_catalog")}, sort_keys=False)
    rest = yaml.safe_dump(config)

    def with_catalog(text):
        (tmp_path / "prices.yaml").write_text(text)
        return rest + ("model_catalog_file: prices.yaml\n" if in_file else text)

    with Gateway(tmp_path, with_catalog(catalog)) as gateway:
        for end in (catalog.rindex("  output_cost"), catalog.rindex("- provider")):
            gateway.write(with_catalog(catalog[:end]))
            assert gateway.admin("reload").status_code == 400
            assert gateway.health()["reload_would_weaken"] == ["model_catalog"]
        gateway.write(with_catalog(catalog.replace("mtok: ", "mtok: 1")))
        assert gateway.admin("reload").status_code == 200
