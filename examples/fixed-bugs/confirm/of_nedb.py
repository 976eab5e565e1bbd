"""Reproduces the finding in nedb 1.8.0."""

from pathlib import Path

from tools import Command, leaves_unsynced, main, node, output, run


def loaded(program: str) -> Command:
    opening = 'const db = new (require("nedb"))({ filename: "db", autoload: true });'
    return node(opening + program)


def hole_in_append() -> bool:
    """A small database will not load if an append lacks its first page (files made by hand)."""
    # The one bad line must be over 10% of the lines, so eight earlier records would hide it.
    output(loaded("db.insert([{ n: 1 }, { n: 2 }, { n: 3 }])"))
    file = Path("db")
    size = file.stat().st_size
    insert = loaded('db.insert({ text: "x".repeat(6000) })')
    unsynced = leaves_unsynced(insert, r"write\w*\(\d+<.*/db>")
    whole = file.read_bytes()
    file.write_bytes(whole[:size].ljust(4096, b"\0") + whole[4096:])
    return unsynced and "refusing to start" in run(loaded("")).stderr


if __name__ == "__main__":
    main(hole_in_append)
