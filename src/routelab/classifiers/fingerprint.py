"""A hash of a Python object's code and data, which is the same in every process.

A pickle would not do: it holds only the name of a function, and the order of a set varies.
"""

import copyreg
import hashlib
import logging
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_WITHOUT_STATE = (type(threading.Lock()), type(threading.RLock()), logging.Logger)
_ADDRESSES = ("_stop_words_id",)
"""Attributes that hold a memory address. scikit-learn's vectorizers have this one."""


@dataclass
class Fingerprint:
    digest: str = ""
    unreadable: set[str] = field(default_factory=set)
    """The types of the parts whose state could not be read, and so is not in the digest."""
    is_fitted: bool = False
    """Some part has a `fit` method, so it has probably learnt from data."""


def fingerprint(value: object, own_package: str | None = None) -> Fingerprint:
    """Follow functions into the variables and functions that they use, but not into libraries.

    A library counts by its name and version. `own_package` is followed even if it is installed.
    """
    walker = _Walker(own_package)
    walker.found.digest = walker.digest(value).hex()
    return walker.found


class _Walker:
    def __init__(self, own_package: str | None) -> None:
        self.found = Fingerprint()
        self._own_package = own_package
        # Each object is kept beside its digest, so that its id is not used again.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if type(value) in (str, int, float, bool, type(None)):
            return ascii(value).encode() + b","
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"
            hashed = hashlib.sha256(type(value).__name__.encode())
            try:
                for part in self._parts(value):
                    hashed.update(self.digest(part))
            except Exception:  # An object may raise anything when asked for its state.
                self.found.unreadable.add(type(value).__name__)
            self._seen[id(value)] = value, hashed.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        if type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            for key, held in list(value.items()):
                if not (isinstance(key, str) and key in _ADDRESSES):
                    yield from (key, held)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.digest, value))
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, ModuleType):
            yield from _release(value.__name__)
        elif isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, type):
            yield from self._class_parts(value)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, cached_property):
            yield value.func
        elif hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
            yield value.__wrapped__  # A static method, a class method or a cached function.
        elif not isinstance(value, _WITHOUT_STATE):
            yield from self._object_parts(value)

    def _function_parts(self, function: FunctionType) -> Iterator[Any]:
        used = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                used.append(cell.cell_contents)
        if self._is_library(module := function.__globals__.get("__name__", "")):
            yield from (*_release(module), function.__qualname__, *used)
            return
        names = list(dict.fromkeys(_names_in(function.__code__)))
        used += [function.__globals__[name] for name in names if name in function.__globals__]
        for held in used:  # The list grows, so that `package.module.name` is followed too.
            if isinstance(held, ModuleType) and not self._is_library(held.__name__):
                members = [vars(held)[name] for name in names if name in vars(held)]
                used += [new for new in members if not any(new is old for old in used)]
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, *used)

    def _class_parts(self, class_: type) -> Iterator[Any]:
        if self._is_library(class_.__module__):
            yield from (*_release(class_.__module__), class_.__qualname__)
            return
        yield class_.__bases__
        for name, member in list(vars(class_).items()):
            is_bookkeeping = name.startswith(("__", "_abc_")) and not callable(member)
            if not is_bookkeeping and name not in getattr(class_, "__slots__", ()):
                yield from (name, member)

    def _object_parts(self, value: Any) -> Iterator[Any]:
        self.found.is_fitted |= hasattr(type(value), "fit")
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        yield type(value)
        for part in [reduced] if isinstance(reduced, str) else reduced:
            yield list(part) if isinstance(part, Iterator) else part

    def _is_library(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in ("__main__", self._own_package):
            return False
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        is_known = package in sys.stdlib_module_names or package == "routelab"
        return is_known or file.startswith(_LIBRARY_FOLDERS)


def _release(module: str) -> tuple[str, str]:
    package = sys.modules.get(module.partition(".")[0])
    return module, str(vars(package).get("__version__", "") if package else "")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
