"""Locks by name among all processes that use a store. They block neither readers nor writers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout
from sqlalchemy import BigInteger, cast, func, select

from routelab.core.errors import StoreError
from routelab.core.hashing import text_hash
from routelab.store.database import Store


@contextmanager
def try_locks(store: Store, names: Iterable[str]) -> Iterator[bool]:
    """Try to take all the locks, and yield whether that worked. A dying process frees its own."""
    keys = sorted({text_hash(name)[:8] for name in names})
    if store.path is None:
        numbers = (cast(int.from_bytes(key, signed=True), BigInteger) for key in keys)
        with store.read() as connection:
            yield all(
                connection.scalar(select(func.pg_try_advisory_xact_lock(number)))
                for number in numbers
            )
        return
    path, all_free = store.path.resolve(), True
    with ExitStack() as held:
        try:
            for key in keys:
                file = path.with_name(f".{path.name}-{key.hex()}.lock")
                held.enter_context(FileLock(file, timeout=0))
        except Timeout:
            all_free = False
        except OSError as error:
            raise StoreError(f"Cannot write beside {store.name}: {error.strerror}.") from None
        yield all_free
