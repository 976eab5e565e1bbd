"""The ordinary commands of TinyDB, each on a newly opened database."""

from tinydb import TinyDB, where


def read() -> list[str]:
    return sorted(row["name"] for row in TinyDB("db.json").all())


def insert(n: str) -> None:
    TinyDB("db.json").insert({"name": f"item{n}"})


def remove(item: str) -> None:
    TinyDB("db.json").remove(where("name") == f"item{item}")
