"""Ways to keep the values a and b that are meant to survive a kill.

Nothing relies on that: the explorer judges them like any other store.
"""

from random import Random

from steps import (
    Copy,
    Exit,
    If,
    Operation,
    Rename,
    Say,
    Show,
    Steps,
    Store,
    Truncate,
    Unlink,
    Write,
)

VALUES = ("a", "b")
ANY_LINE = "^.*$"
ITS_LINE = "^$v$"


def insert(file: str, text: str = "$v") -> Steps:
    return (If(file, text, (), (Write(file, text, append=True),)),)


def delete(file: str, text: str = "$v") -> Steps:
    return (If(file, text, (Copy(file, "new", without=text), Rename("new", file))),)


def some_values(rng: Random) -> tuple[str, ...]:
    return rng.choice((VALUES, VALUES[:1]))


def register(rng: Random) -> Store:
    """One value, which is replaced by a rename."""
    put: Steps = (Write("new", "$v"), Rename("new", "data"))
    clear: Steps = (rng.choice((Truncate("data"), Unlink("data"))),)
    tidy: Steps = (Unlink("new"),)
    operations = (
        Operation("put", put, VALUES, ANY_LINE),
        Operation("clear", clear, removes=ANY_LINE),
        Operation("tidy", tidy, unchanged=True),
    )
    return Store("register", (Show("data"),), operations[: rng.choice((2, 3))])


def backup(rng: Random) -> Store:
    """One value, which steps aside for the next and is brought back at start."""
    recover: Steps = (If("data", None, (), (Rename("old", "data"),)),)
    swap: Steps = (Rename("data", "old"), Rename("new", "data"), Unlink("old"))
    fall_back: Steps = (If("data", None, (Show("data"),), (Show("old"),)),)
    operations = (
        Operation("put", (*recover, Write("new", "$v"), *swap), VALUES, ANY_LINE),
        rng.choice(
            (
                Operation("clear", (*recover, Truncate("data")), removes=ANY_LINE),
                Operation("tidy", (*recover, Unlink("old")), unchanged=True),
            )
        ),
    )
    read = rng.choice((fall_back, (*recover, Show("data"))))
    return Store("backup", read, operations)


def tags(rng: Random) -> Store:
    """A set in one file, which may refuse a second add or a second remove."""
    rewrite: Steps = (
        Copy("data", "new", without="$v"),
        Write("new", "$v", append=True),
        Rename("new", "data"),
    )
    add = rng.choice((insert("data"), rewrite))
    remove = delete("data")
    if rng.random() < 0.5:
        add = (If("data", "$v", (Exit(1),)), *add)
    if rng.random() < 0.5:
        remove = (If("data", "$v", (), (Exit(1),)), *remove)
    operations = (
        Operation("add", add, VALUES),
        Operation("remove", remove, some_values(rng), ITS_LINE),
    )
    return Store("tags", (Show("data"),), operations)


def log(rng: Random) -> Store:
    """A set whose new members wait in a log until a merge."""
    values = some_values(rng)
    read = tuple(If("data", v, (Say(v),), (If("log", v, (Say(v),)),)) for v in values)
    merge: Steps = (*(If("log", v, insert("data", v)) for v in values), Unlink("log"))
    operations = (
        Operation("add", insert("log"), values),
        Operation("merge", merge, unchanged=True),
        Operation("remove", (*delete("log"), *delete("data")), values[:1], ITS_LINE),
    )
    return Store("log", read, operations[: rng.choice((2, 3, 3))])


def tombstones(rng: Random) -> Store:
    """A set whose removed members are listed in a second file until a purge."""
    values = some_values(rng)
    read = tuple(If("dead", v, (), (If("data", v, (Say(v),)),)) for v in values)
    purge: Steps = (If("dead", "a", delete("data", "a")), Unlink("dead"))
    operations = (
        Operation("add", (*insert("data"), *delete("dead")), values),
        Operation("remove", insert("dead"), values[:1], ITS_LINE),
        Operation("purge", purge, unchanged=True),
    )
    return Store("tombstones", read, operations)


def journal(rng: Random) -> Store:
    """One value, which is written in place once a journal has it."""
    redo = tuple(If("log", v, (Write("data", v),)) for v in VALUES)
    recover: Steps = (*redo, Unlink("log"))
    put: Steps = (*recover, Write("log", "$v"), Write("data", "$v"), Unlink("log"))
    look_aside: Steps = (
        If("log", "a", (Say("a"),), (If("log", "b", (Say("b"),), (Show("data"),)),)),
    )
    operations = (
        Operation("put", put, VALUES, ANY_LINE),
        Operation("clear", (*recover, Truncate("data")), removes=ANY_LINE),
        Operation("recover", recover, unchanged=True),
    )
    read = rng.choice((look_aside, (*recover, Show("data"))))
    return Store("journal", read, operations[: rng.choice((2, 3))])


def late_journal(rng: Random) -> Store:
    """One value, whose interrupted put appears only once another command recovers."""
    redo = (If("log", v, (Write("new", v), Rename("new", "data"))) for v in VALUES)
    recover: Steps = (*redo, Unlink("log"))
    put: Steps = (*recover, Write("log", "$v"), *recover)
    operations = (
        Operation("put", put, some_values(rng), ANY_LINE),
        rng.choice(
            (
                Operation("clear", (*recover, Truncate("data")), removes=ANY_LINE),
                Operation("recover", recover, unchanged=True),
            )
        ),
    )
    return Store("late_journal", (Show("data"),), operations)


IDIOMS = (register, backup, tags, log, tombstones, journal, late_journal)
