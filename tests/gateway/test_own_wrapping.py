"""What the gateway stores under a config's own `wrappings`."""

from routelab import Workbench
from tests.core.clients import tag, user


def test_the_stored_text_is_what_the_classifiers_read(gateway, config):
    gateway.use(config | {"wrappings": [{"tag": "crm"}]})

    gateway.row(gateway.chat("", messages=[user(tag("crm")), user("a traceback after the crm")]))
    gateway.row(gateway.chat(f"{tag('crm', 'one turn')}\na traceback beside the crm"))

    with Workbench(gateway.store, progress=False) as lab:
        texts = set(lab.verdicts(axis="domain")["text"])
    assert {"a traceback after the crm", "a traceback beside the crm"} <= texts
    assert b"<crm>" in gateway.store_bytes() and b"one turn" in gateway.store_bytes()
