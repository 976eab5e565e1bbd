"""The ordinary commands of DictDataBase, on one file of users."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import dictdatabase as DDB
from records import show, text

START = {"users": {"Ben": {"job": "Engineer"}}, "visits": 0}


def drop_dead_locks() -> None:
    """Spares the 30 seconds that the package waits before it removes a lock left by a crash.

    Each process holds a shared lock on the folder until it ends, so one that can lock it exclusively is alone.
    """
    folder = os.open(".", os.O_RDONLY)
    with suppress(BlockingIOError):
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for lock in Path("ddb_storage").glob(".*.lock"):
            lock.unlink()
    fcntl.flock(folder, fcntl.LOCK_SH)


def session() -> Any:
    drop_dead_locks()
    return DDB.at("data").session() if hasattr(DDB, "at") else DDB.session("data")


def create() -> None:
    if hasattr(DDB, "at"):
        DDB.at("data").create(START, force_overwrite=True)
    else:
        DDB.create("data", db=START, force_overwrite=True)


def read() -> str:
    drop_dead_locks()
    data = DDB.at("data").read() if hasattr(DDB, "at") else DDB.read("data")
    jobs = [(name, user["job"]) for name, user in data["users"].items()]
    return show([*jobs, ("visits", data["visits"])])


def put(key: str, value: str) -> None:
    with session() as (handle, data):
        data["users"][key] = {"job": text(value)}
        handle.write()


def put_part(key: str, value: str) -> None:
    """A session on one key of the file, where the release has those."""
    if not hasattr(DDB, "at"):
        put(key, value)
        return
    drop_dead_locks()
    with DDB.at("data").session(key="users") as (handle, users):
        users[key] = {"job": text(value)}
        handle.write()


def remove(key: str) -> None:
    with session() as (handle, data):
        data["users"].pop(key, None)
        handle.write()


def count() -> None:
    with session() as (handle, data):
        data["visits"] += 1
        handle.write()


def abandon() -> None:
    with session() as (_, data):
        data["users"].clear()
