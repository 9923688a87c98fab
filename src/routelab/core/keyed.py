"""Reading a result like the dictionary that `--json` prints."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any


class Keyed(ABC):
    """Gives `result[key]`, `key in result`, `list(result)` and `dict(result)`.

    It is no `Mapping`, since results have attributes of their own called `items` and `values`.
    """

    __slots__ = ()

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def keys(self) -> list[str]:
        return list(self.to_dict())

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())
