"""The ordinary commands of pickleDB, each on a newly loaded database."""

import sys
from contextlib import redirect_stdout
from typing import Any

import pickledb
from records import show, text

# The README's names for the methods, where the release has its `load`.
NAMES = {"all": "getall", "remove": "rem", "purge": "deldb", "save": "dump"}
LOADS = hasattr(pickledb, "load")


def opened() -> Any:
    # It may announce that it has loaded the file.
    with redirect_stdout(sys.stderr):
        return (
            pickledb.load("test.db", False) if LOADS else pickledb.PickleDB("test.db")
        )


def call(db: Any, method: str, *args: str) -> Any:
    return getattr(db, NAMES[method] if LOADS else method)(*args)


def save(db: Any) -> None:
    if not call(db, "save"):
        raise OSError("the database was not saved")


def discard(db: Any, key: str) -> None:
    if key in call(db, "all"):
        call(db, "remove", key)


def read() -> str:
    db = opened()
    return show((key, db.get(key)) for key in call(db, "all"))


def put(key: str, value: str) -> None:
    db = opened()
    db.set(key, text(value))
    save(db)


def remove(key: str) -> None:
    db = opened()
    discard(db, key)
    save(db)


def put_many() -> None:
    db = opened()
    db.set("a", "many")
    db.set("c", "more")
    save(db)


def clear() -> None:
    db = opened()
    call(db, "purge")
    save(db)


def session() -> None:
    db = opened()
    db.set("c", "first")
    save(db)
    discard(db, "a")
    db.set("c", "last")
    save(db)
