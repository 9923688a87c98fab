"""The shipped configs and the docs name no model that its vendor's SDK lists as on its way out."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import chat_model

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    path for path in (ROOT / "data/examples").iterdir() if path.suffix in (".yaml", ".toml")
]
# The benchmarks name the models that published data sets were made with.
PAGES = [path for path in (ROOT / "docs").glob("*.md") if path.name != "benchmarks.md"]
NAME = re.compile(r"\b(?:gpt-\d|claude-(?:opus|sonnet|haiku|fable|\d))[-\w.]*\w")


def current_models():
    # OpenAI's SDK has its shutdown dates only in a docstring.
    _, _, deprecated = inspect.getsource(chat_model).partition("Deprecated values:")
    leaving = {*re.findall(r'"([^"\s]+)"', deprecated), *DEPRECATED_MODELS}
    assert "gpt-4o-mini" in leaving
    return {*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])} - leaving


@pytest.mark.parametrize("path", sorted(EXAMPLES), ids=lambda path: path.name)
def test_an_example_names_current_models(path):
    assert set(NAME.findall(path.read_text())) <= current_models()


def test_the_configs_in_the_docs_name_current_models():
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *PAGES])
    configs = "".join(re.findall(r"```(?:yaml|toml)\n(.*?)```", pages, re.DOTALL))
    assert set(NAME.findall(configs)) <= current_models()
