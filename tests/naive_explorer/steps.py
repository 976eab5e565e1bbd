"""The language in which a random store is written.

A file is a list of lines. In any text, `$v` stands for the operation's value.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Truncate:
    """Empties a file, or creates it."""

    file: str


@dataclass(frozen=True)
class Write:
    """Opens a file, which creates it, and then writes one line."""

    file: str
    text: str
    append: bool = False


@dataclass(frozen=True)
class Copy:
    """Opens `file`, then writes to it each line of `source` but `without`, singly."""

    source: str
    file: str
    without: str = ""
    append: bool = False


@dataclass(frozen=True)
class Rename:
    """Renames `source` to `file`. The command exits 1 if `source` is missing."""

    source: str
    file: str


@dataclass(frozen=True)
class Unlink:
    """Removes a file, if it is there."""

    file: str


@dataclass(frozen=True)
class Say:
    """Prints one line."""

    text: str


@dataclass(frozen=True)
class Show:
    """Prints a file, if it is there."""

    file: str


@dataclass(frozen=True)
class Exit:
    code: int


@dataclass(frozen=True)
class If:
    """Tests whether a file has the line `holds`, or with None, whether it exists."""

    file: str
    holds: str | None
    then: Steps = ()
    otherwise: Steps = ()


Step = Truncate | Write | Copy | Rename | Unlink | Say | Show | Exit | If
Steps = tuple[Step, ...]


@dataclass(frozen=True)
class Operation:
    name: str
    steps: Steps
    values: tuple[str, ...] = ()
    removes: str | None = None
    unchanged: bool = False


@dataclass(frozen=True)
class Store:
    """A store starts with one empty file, `data`."""

    idiom: str
    read: Steps
    operations: tuple[Operation, ...]
