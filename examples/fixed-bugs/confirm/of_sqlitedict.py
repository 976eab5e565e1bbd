"""Reproduces the findings in sqlitedict 2.1.0, which always sets `PRAGMA synchronous=OFF`."""

from pathlib import Path

from tools import leaves_unsynced, main, output, python, run

OPEN = "import sqlitedict\ndb = sqlitedict.SqliteDict('db')\n"


def half_a_commit() -> bool:
    """No commit is synced, so one can be left in part with no journal (files made by hand)."""
    output(python(OPEN + "db['a'] = 1; db.commit()"))
    file = Path("db")
    before = file.read_bytes()
    put = python(OPEN + "db['b'] = 2; db.commit()")
    unsynced = leaves_unsynced(put, r"write\w*\(\d+<.*/db>")
    after = file.read_bytes()
    # The header and the index have reached the disk, and the table's page has not.
    file.write_bytes(after[:4096] + before[4096:8192] + after[8192:])
    return unsynced and "malformed" in run(python(OPEN + "db['b']")).stderr


if __name__ == "__main__":
    main(half_a_commit)
