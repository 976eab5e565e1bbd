"""Reproduces the findings in persist-queue 1.1.0."""

from pathlib import Path

from tools import (
    injecting,
    leaves_unsynced,
    main,
    output,
    python,
    run,
    was_injected,
)

QUEUE = "import persistqueue\nqueue = persistqueue.Queue('queue', tempdir='.')\n"
PUT = python(QUEUE + "queue.put('item')")
GET = python(QUEUE + "print(queue.get(block=False))")
DICT = "import persistqueue\nitems = persistqueue.PDict('dict', 'items')\n"


def info_before_item() -> bool:
    """get raises if `info` reaches the disk before the item that it counts (files made by hand)."""
    unsynced = leaves_unsynced(PUT, r"write\(\d+<.*/q00000>")
    Path("queue/q00000").write_bytes(b"")
    return unsynced and "EOFError" in run(GET).stderr


def empty_info() -> bool:
    """The queue will not open if `info` comes back empty (files made by hand)."""
    unsynced = leaves_unsynced(PUT, r"write\(\d+<.*/tmp\w+>")
    Path("queue/info").write_bytes(b"")
    return unsynced and "EOFError" in run(python(QUEUE)).stderr


def undone_put() -> bool:
    """Not promised: a power cut can undo a put that has returned (files made by hand)."""
    unsynced = leaves_unsynced(PUT, r"rename.*queue/info")
    Path("queue/info").unlink()
    return unsynced and output(python(QUEUE + "print(queue.qsize())")) == "0"


def failed_folder_sync() -> bool:
    """SQLite's doing: it checkpoints a log whose name it failed to sync (files made by hand)."""
    output(python(DICT))
    file = Path("dict/data.db")
    before = file.read_bytes()
    output(injecting("/sync:error=EIO", "dict") + python(DICT + "items['a'] = 1"))
    # The log is gone, and the checkpoint has written the index but not the table.
    file.write_bytes(before[:8192] + file.read_bytes()[8192:])
    return was_injected() and "malformed" in run(python(DICT + "items['a']")).stderr


if __name__ == "__main__":
    main(info_before_item, empty_info, undone_put, failed_folder_sync)
