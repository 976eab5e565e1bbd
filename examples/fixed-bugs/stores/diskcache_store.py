"""The ordinary commands of DiskCache's Cache and Deque, each on a new instance."""

from contextlib import suppress

from diskcache import Cache, Deque
from records import show, text


class Abandoned(Exception):
    """Ends a transaction without a commit."""


def create() -> None:
    Cache("cache").close()
    Deque(directory="deque").cache.close()


def read() -> str:
    """A key whose value is gone is a cache miss."""
    with Cache("cache") as cache:
        records = [(key, cache.get(key)) for key in cache]
    deque = Deque(directory="deque")
    records += [("deque", item) for item in deque]
    deque.cache.close()
    return show(record for record in records if record[1] is not None)


def put(key: str, value: str) -> None:
    with Cache("cache") as cache:
        cache[key] = text(value)


def remove(key: str) -> None:
    with Cache("cache") as cache:
        cache.delete(key)


def count() -> None:
    with Cache("cache") as cache:
        cache.incr("visits")


def transact(*, commit: bool = True) -> None:
    with Cache("cache") as cache, suppress(Abandoned), cache.transact():
        cache["b"] = "many"
        cache.delete("a")
        if not commit:
            raise Abandoned


def abandon() -> None:
    transact(commit=False)


def clear() -> None:
    with Cache("cache") as cache:
        cache.clear()


def check() -> None:
    with Cache("cache") as cache:
        cache.expire()
        cache.check(fix=True)


def append(n: str) -> None:
    deque = Deque(directory="deque")
    deque.append(f"item{n}")
    deque.cache.close()


def popleft() -> None:
    deque = Deque(directory="deque")
    with suppress(IndexError):
        deque.popleft()
    deque.cache.close()
