"""Reproduces the findings in ZODB 6.4."""

import re
from pathlib import Path

from tools import Command, main, output, python, run, writes_and_syncs

OPEN = """
import transaction, ZODB, ZODB.blob, ZODB.FileStorage
root = ZODB.DB(ZODB.FileStorage.FileStorage("Data.fs", blob_dir="blobs")).open().root()
"""
READ = python(OPEN + "print(root['old'])")
DATA = Path("Data.fs")


def commit(change: str) -> Command:
    return python(f"{OPEN}{change}; transaction.commit()")


def empty_blob() -> bool:
    """A blob is never synced, so a committed one can come back empty (files made by hand)."""
    trace = writes_and_syncs(commit("root['blob'] = ZODB.blob.Blob(b'contents')"))
    unsynced = set(re.findall(r"sync\w*\(\d+<.*/(.*)>", trace)) == {"Data.fs"}
    (blob,) = Path("blobs").rglob("*.blob")
    blob.chmod(0o600)
    blob.write_bytes(b"")
    return (
        unsynced and output(python(OPEN + "print(root['blob'].open().read())")) == "b''"
    )


def is_written_before_any_sync() -> bool:
    """Commits three pages, and tells whether no sync comes before the byte that marks them as committed."""
    trace = writes_and_syncs(commit("root['new'] = 'x' * 10_000"))
    before, mark, _ = trace.partition('/Data.fs>, " ", 1)')
    return bool(mark) and "sync(" not in before


def zeros_after_commit() -> bool:
    """If an append comes back as zeros, the next open fails and the one after it works (files made by hand)."""
    # `read_index` cuts the zeros off, but has already taken them for the id of the last transaction.
    output(commit("root['old'] = 1"))
    before = DATA.read_bytes()
    unsynced = is_written_before_any_sync()
    DATA.write_bytes(before.ljust(DATA.stat().st_size, b"\0"))
    return unsynced and "ReadConflictError" in run(READ).stderr and output(READ) == "1"


def mark_before_data() -> bool:
    """If a commit's first page reaches the disk without its last, no open works (files made by hand)."""
    output(commit("root['old'] = 1"))
    unsynced = is_written_before_any_sync()
    whole = DATA.read_bytes()
    DATA.write_bytes(whole[:8192].ljust(len(whole), b"\0"))
    errors = run(READ).stderr, run(READ).stderr
    return unsynced and all("CorruptedTransactionError" in it for it in errors)


if __name__ == "__main__":
    main(empty_blob, zeros_after_commit, mark_before_data)
