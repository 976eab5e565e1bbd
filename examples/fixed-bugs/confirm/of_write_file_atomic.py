"""Reproduces the findings in write-file-atomic 8.0.0."""

from pathlib import Path

from tools import leaves_unsynced, main, node, node_on_full_disk, output

LOAD = 'const write = require("write-file-atomic");'


def is_cut_short(call: str) -> bool:
    Path("file").write_text("old")
    output(node_on_full_disk(4, f'{LOAD} {call}("file", "new contents")'))
    return Path("file").read_text() == "new "


def short_write() -> bool:
    """After a short write, both forms replace the file with a part of the data and succeed."""
    return is_cut_short("await write") and is_cut_short("write.sync")


def unsynced_rename() -> bool:
    """Not promised: the rename is never synced, so a power cut may undo it (strace alone)."""
    return leaves_unsynced(node(f'{LOAD} await write("file", "new")'), r"rename\w*\(")


if __name__ == "__main__":
    main(short_write, unsynced_rename)
