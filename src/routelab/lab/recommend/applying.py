"""Writing a changed config over the old one, which is kept."""

from datetime import date
from itertools import count
from pathlib import Path

from routelab.config.document import read_text
from routelab.config.loader import Config
from routelab.core.errors import ConfigError
from routelab.core.files import replacing


def replace_config(config: Config, text: str) -> Path:
    """Return where the old config is. That is the same folder, so that its relative paths hold."""
    path = config.path
    if read_text(path) != config.text:
        raise ConfigError(
            f"{path} has been edited since it was read, so it is left as it is. Recommend again."
        )
    marks = (f"{date.today()}-{number}" if number > 1 else str(date.today()) for number in count(1))
    names = (path.with_name(f"{path.stem}.before-{mark}{path.suffix}") for mark in marks)
    previous = next(name for name in names if not name.exists())
    for target, content in ((previous, path.read_bytes()), (path, text.encode())):
        with replacing(target, error=ConfigError) as draft:
            draft.write_bytes(content)
    return previous
