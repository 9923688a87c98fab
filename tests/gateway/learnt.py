"""The decision model that the served model learns from, and what to ask them."""

from tests.gateway import texts
from tests.gateway.configs import TOPIC_LABELS

LEVELS = {"easy": "Anyone could.", "medium": "It takes care.", "hard": "Few could."}
HURRY = "Is someone waiting on an outage?"
QUESTIONS = {
    "topic": {"axis": "domain", "labels": TOPIC_LABELS | {"law": "Never seen."}},
    "size": {
        "axis": "difficulty",
        "type": "score",
        "levels": [{it: about} for it, about in LEVELS.items()],
    },
    "hurry": {"axis": "tags", "type": "noul", "instructions": HURRY, "value": "urgent"},
}
PROOF = "please prove theorem brutal outage prime number for me"
POEM = "help with short poem quick someday blog post today"
TOPIC = {"type": "choice", "criteria": TOPIC_LABELS}
MOOD = {"type": "choice", "criteria": {"happy": None, "sad": None}}


def decide(call):
    text = call.body["state"]
    answers = {
        "topic": {"type": "choice", "choice": texts.topic_of(text) or "other", "confidence": 0.9},
        "size": {
            "type": "score",
            "score": list(LEVELS).index(texts.level_of(text) or "easy"),
            "confidence": 0.9,
        },
        "hurry": {"type": "noul", "noul": 0.9 if "outage" in text else 0.1},
        "mood": {"type": "choice", "choice": "sad", "confidence": 0.5},
    }
    return {
        "model": "jev-1",
        "usage": {"input_tokens": 9},
        "answers": {it: answers[it] for it in call.body["questions"]},
    }


def config_for(kind, endpoint, *classifiers):
    return {
        "providers": {
            "served": {"type": kind, "endpoint": endpoint, "models": ["sage"]},
            "main": {
                "type": "openai",
                "endpoint": "http://127.0.0.1:1/never-called",
                "models": ["m"],
            },
        },
        "classifiers": list(classifiers),
        "routers": [{"name": "default", "type": "simple", "config": {"default_provider": "main"}}],
    }


DECISIONS = {
    "name": "jev",
    "type": "decisions",
    "config": {"model": "sage", "questions": QUESTIONS},
}
NEXT = {
    "name": "next",
    "type": "heuristic",
    "axis": "domain",
    "config": {"keywords": {"russian": ["жук"]}},
}
