"""The ordinary commands of persist-queue's three queues and its dict, each on a new instance."""

from contextlib import suppress
from typing import Any

from persistqueue import Empty, PDict, Queue, SQLiteAckQueue, SQLiteQueue
from records import show


def opened(queue: str) -> Any:
    if queue == "file":
        # The temporary files must be on the same disk as the queue.
        return Queue("file", tempdir=".")
    if queue == "sqlite":
        return SQLiteQueue("sqlite", auto_commit=True)
    return SQLiteAckQueue("ack")


def take_all(queue: Any) -> list[str]:
    items = []
    with suppress(Empty):
        while (item := queue.get(block=False)) is not None:
            items.append(item)
    return items


def create() -> None:
    for queue in ("file", "sqlite", "ack"):
        opened(queue)
    PDict("dict", "settings")


def read() -> str:
    """An item stays in its queue if it is taken and never marked as done, or is handed back."""
    records = [("file", item) for item in take_all(opened("file"))]
    sqlite = SQLiteQueue("sqlite", auto_commit=False)
    records += [("sqlite", item) for item in take_all(sqlite)]
    ack = opened("ack")
    for item in take_all(ack):
        records.append(("ack", item))
        ack.nack(item)
    with suppress(KeyError):
        records.append(("a", PDict("dict", "settings")["a"]))
    return show(records)


def put(queue: str, n: str) -> None:
    opened(queue).put(f"item {n}, café")


def get(queue: str) -> None:
    handle = opened(queue)
    with suppress(Empty):
        item = handle.get(block=False)
        if queue == "ack":
            handle.ack(item)
        elif queue == "file":
            handle.task_done()


def get_two() -> None:
    """One `task_done` saves both."""
    queue = opened("file")
    taken = [queue.get(block=False) for _ in range(min(2, queue.qsize()))]
    if taken:
        queue.task_done()


def abandon(queue: str) -> None:
    handle = opened(queue)
    with suppress(Empty):
        item = handle.get(block=False)
        if queue == "ack":
            handle.nack(item)


def assign(value: str) -> None:
    PDict("dict", "settings")["a"] = value


def remove() -> None:
    with suppress(KeyError):
        del PDict("dict", "settings")["a"]
