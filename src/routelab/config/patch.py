"""A change to a config, and writing it over the old file, which is kept."""

from datetime import date
from pathlib import Path
from typing import Self

from routelab.config.diffs import diff
from routelab.config.document import read_text
from routelab.config.editing import unset
from routelab.config.loader import Config
from routelab.core.errors import ConfigError
from routelab.core.files import replacing
from routelab.core.interface import command
from routelab.core.locations import shipped, short_path
from routelab.core.wording import numbered


class Patch(str):
    """A diff for `patch -p0`, which also holds the configs before and after it."""

    original: Config
    changed: Config

    @classmethod
    def between(cls, original: Config, changed: Config) -> Self:
        change = diff(original.text, changed.text, original.label)
        if change and original.is_translated:
            change = f"# Against the output of {command('config convert')}.\n{change}"
        patch = cls(change)
        patch.original, patch.changed = original, changed
        return patch

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # A config holds keys.


def without_tuning(text: str, config: Config, name: str) -> str:
    """Remove the thresholds and corrections of a changed classifier, which fit only the old one."""
    place = config.place_of(name)
    options = config.settings.classifiers[int(place[1])].config
    for key in options.tuned_keys:
        text = unset(text, (*place, "config", key))
    return text


def why_fixed(config: Config) -> str | None:
    """Say why no change can be written to this config, if that is so."""
    path = config.path
    if config.is_translated or not path.is_file():
        return (
            f"{short_path(path)} is not a file in routelab's own format, so it cannot be changed. "
            f"Write it as one with {command('config convert')}, and use that."
        )
    if any(
        path.resolve().is_relative_to(shipped(f"data/{name}").resolve())
        for name in ("sample", "examples")
    ):
        return f"{path.name} comes with routelab. To change it, copy it to your project, and use the copy."
    return None


def check_replaceable(config: Config) -> None:
    path = config.path
    if problem := why_fixed(config):
        raise ConfigError(problem)
    if read_text(path) != config.text:
        raise ConfigError(
            f"{path} has been edited since it was read, so it is left as it is. Run this again."
        )


def replace_config(config: Config, text: str) -> Path:
    """Return where the old config is. That is the same folder, so that its relative paths hold."""
    check_replaceable(config)
    path = config.path
    names = (
        path.with_name(f"{path.stem}.before-{mark}{path.suffix}")
        for mark in numbered(str(date.today()))
    )
    previous = next(name for name in names if not name.exists())
    for target, content in ((previous, path.read_bytes()), (path, text.encode())):
        with replacing(target, error=ConfigError) as draft:
            draft.write_bytes(content)
    return previous
