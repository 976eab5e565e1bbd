"""Reproduces the finding in tinyflux 1.2.0."""

from pathlib import Path

from tools import main, output, python, run, size_limit

OPEN = "import tinyflux\ndb = tinyflux.TinyFlux('db.csv')\n"
INSERT = python(OPEN + "db.insert(tinyflux.Point(fields={'temp': 72.5}))")
FILE = Path("db.csv")


def will_not_open() -> bool:
    return "Invalid isoformat" in run(python(OPEN)).stderr


def zeros_after_row() -> bool:
    """The database will not open if an append comes back as zeros (files made by hand)."""
    # No sync is missing here. The cut comes before the sync of the second insert returns.
    output(INSERT)
    before = FILE.read_bytes()
    output(INSERT)
    FILE.write_bytes(before.ljust(FILE.stat().st_size, b"\0"))
    return will_not_open()


def part_of_row() -> bool:
    """The same cause: it will not open after a full disk has cut a row short."""
    output(INSERT)
    failed = run(size_limit(FILE.stat().st_size + 6) + INSERT)
    return "OSError" in failed.stderr and will_not_open()


if __name__ == "__main__":
    main(zeros_after_row, part_of_row)
