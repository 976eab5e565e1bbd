"""Reproduces the findings in node-persist 4.0.4."""

import hashlib
from pathlib import Path

from tools import (
    Command,
    injecting,
    is_killed,
    main,
    node,
    output,
    run,
    was_injected,
)

FILE = "storage/" + hashlib.sha256(b"key").hexdigest()


def call(method: str) -> Command:
    return node(f"""
        const storage = require("node-persist").create({{ dir: "storage" }});
        await storage.init();
        console.log(await storage.{method});
    """)


def is_unreadable() -> bool:
    methods = "keys()", "clear()"
    return all("not look like a valid" in run(call(it)).stderr for it in methods)


def empty_key() -> bool:
    """setItem accepts an empty key, and keys and clear then fail."""
    output(call('setItem("", "value")'))
    return is_unreadable()


def rewritten_in_place() -> bool:
    """A kill in setItem loses the old value, and keys and clear then fail."""
    output(call('setItem("key", "old")'))
    killed = is_killed(call('setItem("key", "new")'), "write", FILE)
    return killed and Path(FILE).read_bytes() == b"" and is_unreadable()


def failed_access() -> bool:
    """clear succeeds and removes nothing if it cannot tell whether the file exists."""
    output(call('setItem("key", "old")'))
    output(injecting("/access:error=EIO", FILE) + call("clear()"))
    return was_injected() and output(call('getItem("key")')) == "old"


if __name__ == "__main__":
    main(empty_key, rewritten_in_place, failed_access)
