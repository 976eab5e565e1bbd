"""The ordinary commands of sqlitedict, each on a new connection."""

import inspect
import json
import pickle
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from records import show, text
from sqlitedict import SqliteDict


def compress(value: object) -> memoryview:
    return sqlite3.Binary(zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)))


def decompress(data: bytes) -> object:
    return pickle.loads(zlib.decompress(bytes(data)))


# The dicts that share the file, each with its own serialization.
TABLES: dict[str, dict[str, Any]] = {
    "main": {},
    "json": {"encode": json.dumps, "decode": json.loads},
    "zlib": {"encode": compress, "decode": decompress},
}
# A release without the README's `encode` pickles all of them.
ENCODES = "encode" in inspect.signature(SqliteDict).parameters


def opened(table: str = "main", *, autocommit: bool = False) -> Any:
    codec = TABLES[table] if ENCODES else {}
    return SqliteDict("./my_db.sqlite", tablename=table, autocommit=autocommit, **codec)


def create() -> None:
    for table in TABLES:
        with opened(table) as db:
            db.commit()


def read() -> str:
    """The items of a list share a key."""
    records: list[tuple[str, object]] = []
    for table in TABLES:
        with opened(table) as db:
            for key, value in db.iteritems():
                items = value if isinstance(value, list) else [value]
                records += [(f"{table}/{key}", item) for item in items]
    return show(records)


def put(key: str, value: str) -> None:
    db = opened(autocommit=True)
    db[key] = text(value)
    db.close()


def put_commit(table: str, value: str) -> None:
    with opened(table) as db:
        db["a"] = text(value)
        db.commit()


def remove(key: str) -> None:
    with opened(autocommit=True) as db:
        if key in db:
            del db[key]


def append(n: str) -> None:
    with opened(autocommit=True) as db:
        items = db.get("list", [])
        items.append(f"item{n}")
        db["list"] = items


def transact() -> None:
    with opened() as db:
        db.update({"c": "many", "d": "more"})
        db.pop("a", None)
        db.commit()


def abandon() -> None:
    with opened() as db:
        db["c"] = "never committed"
        db.pop("a", None)


def commit_first() -> None:
    with opened() as db:
        db["a"] = "first value"
        db.commit()
        db["a"] = "new value"


def clear() -> None:
    with opened() as db:
        db.clear()
        db.commit()


def threads() -> None:
    with opened() as db:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(db.__setitem__, ["c", "d"], ["one", "two"]))
        db.commit()


def session() -> None:
    with opened(autocommit=True) as db:
        db["c"] = "first"
        db.pop("a", None)
        db["c"] = "last"
