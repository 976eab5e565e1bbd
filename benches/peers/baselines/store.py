"""A small store that is safe against crashes, faults and races. Each row is a key and a value."""

import fcntl
import os


def begin() -> list[str]:
    """Takes the lock until the process ends, and makes a killed run's rename durable."""
    folder = os.open(".", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    os.fsync(folder)
    try:
        with open("rows") as file:
            return file.read().splitlines()
    except FileNotFoundError:
        return []


def save(rows: list[str]) -> None:
    with open("next", "w") as file:
        file.write("".join(f"{row}\n" for row in rows))
        file.flush()
        os.fsync(file.fileno())
    os.rename("next", "rows")
    os.fsync(os.open(".", os.O_RDONLY))


def others() -> list[str]:
    return [row for row in begin() if not row.startswith("a ")]


def read() -> list[str]:
    return sorted(begin())


def add(n: str) -> None:
    save([*begin(), f"item{n} 0"])


def put(value: str) -> None:
    save([*others(), f"a {value}"])


def remove() -> None:
    save(others())


def compact() -> None:
    save(sorted(begin()))
