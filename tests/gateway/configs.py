"""The config that most tests start from."""

KEYS = {"a": "sk-secret-of-a", "b": "sk-secret-of-b", "org": "org-secret-header"}
CALL_USD = (1000 * 1 + 100 * 10) / 1e6
TOPIC_LABELS = {"code": "Software.", "math": "Proofs and sums.", "prose": "Writing."}


def base_config(url):
    """Prompts about a traceback go to b, which speaks Anthropic's format, and others to a."""
    price = {"input_cost_per_mtok": 1, "output_cost_per_mtok": 10}
    return {
        "providers": {
            "a": {
                "type": "openai",
                "endpoint": f"{url}/a/v1",
                "key": KEYS["a"],
                "headers": {"X-Org": KEYS["org"]},
                "models": ["small", "large"],
            },
            "b": {
                "type": "anthropic",
                "endpoint": f"{url}/b",
                "key": KEYS["b"],
                "models": ["claude"],
            },
            "teacher": {"type": "openai", "endpoint": f"{url}/teacher/v1", "models": ["sage"]},
        },
        "model_catalog": [
            {"provider": "a", "model": "small", "input_modalities": ["text", "image"], **price},
            {"provider": "a", "model": "large", **price},
            {"provider": "b", "model": "claude", **price},
        ],
        "aliases": {"auto": {"force": {}}},
        "classifiers": [
            {
                "name": "words",
                "type": "heuristic",
                "axis": "domain",
                "config": {"keywords": {"code": ["traceback"]}},
            }
        ],
        "routers": [
            {
                "name": "rules",
                "type": "policy",
                "config": {"rules": [{"when": {"domain": "code"}, "provider": "b"}]},
            },
            {"name": "default", "type": "simple", "config": {"default_provider": "a"}},
        ],
        "routing": {},
        "session_affinity": {"enabled": False},
        "storage": {"capture_content": True},
    }


def teacher(name="teacher", **entry):
    return {
        "name": name,
        "type": "llm",
        "axis": "domain",
        "config": {"model": "sage", "labels": TOPIC_LABELS},
        **entry,
    }


def local(folder, **options):
    return {
        "name": "local",
        "type": "local",
        "axis": "domain",
        "config": {"model_path": str(folder), **options},
    }
