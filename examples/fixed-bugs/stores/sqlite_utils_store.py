"""The ordinary commands of the sqlite-utils library, on dogs and their toys."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from records import show, text
from sqlite_utils import Database


@contextmanager
def opened() -> Iterator[Any]:
    db = Database("dogs.db")
    with closing(db.conn):
        yield db


def create() -> None:
    with opened() as db:
        db["dogs"].insert({"name": "Cleo", "note": "good"}, pk="name")
        db["toys"].insert(
            {"id": 1, "dog": "Cleo", "label": "toy0", "kind": "ball"},
            pk="id",
            foreign_keys=[("dog", "dogs", "name")],
        )
        db["dogs"].create_index(["note"])


def read() -> str:
    """A toy's kind is looked up in its own table once it has been extracted."""
    with opened() as db:
        records = [(row["name"], row["note"]) for row in db["dogs"].rows]
        for row in db["toys"].rows_where(order_by="id"):
            kind = (
                row["kind"] if "kind" in row else db["kind"].get(row["kind_id"])["kind"]
            )
            records.append(("toy", f"{row['label']}, a {kind} of {row['dog']}"))
    return show(records)


def upsert(key: str, value: str) -> None:
    with opened() as db:
        db["dogs"].upsert({"name": key, "note": text(value)}, pk="name")


def insert(n: str) -> None:
    with opened() as db:
        row = {"dog": "Cleo", "label": f"toy{n}"}
        if "kind" in db["toys"].columns_dict:
            row["kind"] = "ball"
        else:
            row["kind_id"] = db["kind"].lookup({"kind": "ball"})
        db["toys"].insert(row)


def insert_all() -> None:
    rows = [{"name": name, "note": "many"} for name in ("pup1", "pup2")]
    with opened() as db:
        db["dogs"].insert_all(rows, pk="name", replace=True)


def update() -> None:
    with opened() as db:
        db["dogs"].update("Cleo", {"note": "updated"})


def delete() -> None:
    with opened() as db:
        if db["dogs"].count_where("name = 'a'"):
            db["dogs"].delete("a")


def delete_where() -> None:
    with opened() as db:
        db["dogs"].delete_where("name like ?", ["pup%"])


def transform() -> None:
    with opened() as db:
        db["dogs"].transform(column_order=["note", "name"], defaults={"note": "none"})


def extract() -> None:
    with opened() as db:
        if "kind" in db["toys"].columns_dict:
            db["toys"].extract("kind")


def index_text() -> None:
    with opened() as db:
        db["dogs"].enable_fts(["note"], create_triggers=True, replace=True)
        db["dogs"].optimize()


def vacuum() -> None:
    with opened() as db:
        db.vacuum()
