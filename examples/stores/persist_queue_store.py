"""The ordinary commands of persist-queue's file queue, each on a newly opened queue."""

from persistqueue import Queue


def opened() -> Queue:
    # Its manual asks for a `tempdir` on the same disk as the queue.
    return Queue("queue", tempdir=".")


def read() -> list[str]:
    """An item that is taken and never marked as done stays in the queue."""
    queue = opened()
    return [queue.get_nowait() for _ in range(queue.qsize())]


def put(n: str) -> None:
    opened().put(f"item{n}")


def get() -> None:
    queue = opened()
    queue.get_nowait()
    queue.task_done()
