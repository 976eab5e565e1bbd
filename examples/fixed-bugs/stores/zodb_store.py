"""The ordinary commands of ZODB, each on a newly opened FileStorage."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import transaction
from BTrees.OOBTree import OOBTree
from persistent.mapping import PersistentMapping
from records import show, text
from ZODB import DB
from ZODB.blob import Blob
from ZODB.FileStorage import FileStorage


@contextmanager
def opened() -> Iterator[tuple[Any, Any]]:
    """Gives the database and its tree of items. What is not committed is aborted."""
    with closing(DB(FileStorage("Data.fs", blob_dir="blobs"))) as db:
        try:
            yield db, db.open().root()["items"]
        finally:
            transaction.abort()


def create() -> None:
    with closing(DB(FileStorage("Data.fs", blob_dir="blobs"))) as db:
        db.open().root()["items"] = OOBTree()
        transaction.commit()


def value_of(item: Any) -> Any:
    if isinstance(item, Blob):
        with item.open("r") as file:
            return file.read().decode()
    return item["value"]


def assign(items: Any, key: str, value: str) -> None:
    if key not in items:
        items[key] = PersistentMapping()
    items[key]["value"] = value


def read() -> str:
    with opened() as (_, items):
        return show((key, value_of(item)) for key, item in items.items())


def put(key: str, value: str) -> None:
    with opened() as (_, items):
        assign(items, key, text(value))
        transaction.commit()


def put_blob(value: str) -> None:
    with opened() as (_, items):
        if "blob" not in items:
            items["blob"] = Blob()
        with items["blob"].open("w") as file:
            file.write(text(value).encode())
        transaction.commit()


def remove(key: str) -> None:
    with opened() as (_, items):
        items.pop(key, None)
        transaction.commit()


def transact() -> None:
    """Aborts one transaction, then commits another of which a part is rolled back."""
    with opened() as (_, items):
        items.clear()
        transaction.abort()
        assign(items, "b", "many")
        savepoint = transaction.savepoint()
        assign(items, "b", "rolled back")
        savepoint.rollback()
        items.pop("a", None)
        transaction.commit()


def undo() -> None:
    with opened() as (db, items):
        for value in ("kept", "undone"):
            assign(items, "c", value)
            transaction.commit()
        db.undo(db.undoLog(0, 1)[0]["id"])
        transaction.commit()


def pack() -> None:
    with opened() as (db, _):
        db.pack()
