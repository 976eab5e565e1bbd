"""The ordinary commands of TinyDB, each on a newly opened database."""

from contextlib import closing

from records import show, text
from tinydb import TinyDB, where
from tinydb.middlewares import CachingMiddleware
from tinydb.storages import JSONStorage


def read() -> str:
    """The documents of one key are sorted, since TinyDB promises no order."""
    with closing(TinyDB("db.json")) as db:
        rows = [*db.all(), *db.table("other").all()]
    lines = show((row["key"], row["value"]) for row in rows).splitlines(keepends=True)
    return "".join(sorted(lines))


def insert(key: str, value: str) -> None:
    with closing(TinyDB("db.json")) as db:
        db.insert({"key": key, "value": text(value)})


def insert_other(n: str) -> None:
    with closing(TinyDB("db.json")) as db:
        db.table("other").insert({"key": "other", "value": f"item{n}"})


def update() -> None:
    with closing(TinyDB("db.json")) as db:
        db.update({"value": "updated"}, where("key") == "a")


def remove(key: str) -> None:
    with closing(TinyDB("db.json")) as db:
        db.remove(where("key") == key)


def purge_other() -> None:
    with closing(TinyDB("db.json")) as db:
        table = db.table("other")
        (table.truncate if hasattr(table, "truncate") else table.purge)()


def session(cached: str) -> None:
    storage = CachingMiddleware(JSONStorage) if cached == "yes" else JSONStorage
    with closing(TinyDB("db.json", storage=storage)) as db:
        db.remove(where("key") == "c")
        db.insert_multiple([{"key": "c", "value": it} for it in ("one", "two")])
        db.insert({"key": "c", "value": "three"})
