"""Reproduces the findings in tinydb 4.9.0. They have one cause: it overwrites its file in place."""

from tools import is_killed, main, output, python, run, size_limit

OPEN = "import tinydb\ndb = tinydb.TinyDB('db.json')\n"
INSERT = python(OPEN + "db.insert({'key': 'value'})")


def is_unreadable() -> bool:
    return "JSONDecodeError" in run(python(OPEN + "db.all()")).stderr


def killed_remove() -> bool:
    """A kill between the write and the truncate of a remove leaves a file that will not load."""
    output(INSERT)
    output(INSERT)
    remove = python(OPEN + "db.remove(doc_ids=[1])")
    return is_killed(remove, "ftruncate", "db.json") and is_unreadable()


def full_disk() -> bool:
    """An insert that fails on a full disk leaves a file that will not load."""
    output(INSERT)
    return "OSError" in run(size_limit(48) + INSERT).stderr and is_unreadable()


if __name__ == "__main__":
    main(killed_remove, full_disk)
