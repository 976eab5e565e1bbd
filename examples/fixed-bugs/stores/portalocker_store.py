"""A log and a counter that portalocker guards. Each change is one small write, so only the locking can lose one."""

import os
from pathlib import Path

import portalocker
from records import show


def create() -> None:
    Path("log").touch()
    Path("counter").write_text(f"{0:8}")


def read() -> str:
    with portalocker.Lock("log", "r", timeout=1) as file:
        records: list[tuple[str, object]] = [("log", it.rstrip("\n")) for it in file]
    with portalocker.Lock("counter", "r", timeout=1) as file:
        records.append(("counter", int(file.read())))
    return show(records)


def append(value: str) -> None:
    with portalocker.Lock("log", timeout=1) as file:
        print(value, file=file)


def clear() -> None:
    with portalocker.Lock("log", "w", timeout=1):
        pass


def count(sync: str) -> None:
    with portalocker.Lock("counter", "rb+", timeout=1) as file:
        number = int(file.read())
        file.seek(0)
        file.write(b"%8d" % (number + 1))
        if sync == "yes":
            file.flush()
            os.fsync(file.fileno())


def count_by_hand(unlock: str) -> None:
    with open("counter", "r+") as file:
        portalocker.lock(file, portalocker.LockFlags.EXCLUSIVE)
        number = int(file.read())
        file.seek(0)
        file.write(f"{number + 1:8}")
        if unlock == "yes":
            file.flush()
            portalocker.unlock(file)
